//! The `instance` ids of workloads.

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

/// Gives each workload an id that lasts as long as its cgroup, and differs on every host and boot.
#[derive(Clone)]
pub struct Instances(Sha256);

impl Instances {
    pub fn new() -> Result<Self> {
        let boot = std::fs::read("/proc/sys/kernel/random/boot_id");
        Ok(Self(Sha256::new_with_prefix(boot.context("cannot read the boot id")?)))
    }

    pub fn of(&self, workload: u64) -> String {
        let digest = self.0.clone().chain_update(workload.to_le_bytes()).finalize();
        digest[..8].iter().map(|byte| format!("{byte:02x}")).collect()
    }
}
