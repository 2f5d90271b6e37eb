//! One round of bringing the kernel in line with a host's policy, for `apply` and the daemon.

use std::path::Path;

use anyhow::Result;

use crate::cgroup::{Cgroup, Root};
use crate::kernel::{self, Compiled, Desired, Observed, Plan};
use crate::policy_file::{self, Trust};
use crate::text::say;
use crate::{discovery, host};

/// Reads and compiles a policy for the whole host, and prints its warnings.
pub fn load(path: &Path, root: &Root) -> Result<Compiled> {
    let loaded = policy_file::load(path, Trust::RootOnly)?;
    let compiled = Compiled::new(&loaded.policy)?;
    discovery::refuse_to_cover_the_host(root, &compiled.note)?;
    if !loaded.warnings.is_empty() {
        say!("the policy has warnings\n{}", loaded.warnings.trim_end());
    }
    for profile in compiled.note.profiles.iter().filter(|profile| profile.is_audit()) {
        say!("AUDIT MODE: the profile {} denies nothing", profile.name);
    }
    Ok(compiled)
}

/// The steps from what is observed to the policy, and any warnings about what it selects.
pub fn plan(
    root: &Root,
    observed: &Observed,
    policy: &Compiled,
    watch: impl FnMut(&Cgroup),
) -> Result<(Plan, Vec<String>)> {
    let selection = discovery::select(root, &policy.note, watch)?;
    let desired = Desired { policy, selected: &selection.selected, host: &host::addresses()? };
    Ok((kernel::plan(observed, &desired), selection.warnings))
}
