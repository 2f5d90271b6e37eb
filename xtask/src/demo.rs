//! Builds the demo and runs it as root.

use anyhow::{Result, ensure};
use xshell::Shell;

use crate::packages::{self, Purpose};
use crate::root::Root;
use crate::workspace::Built;

/// Fails unless all that the demo claims came true.
pub fn run(sh: &Shell) -> Result<()> {
    packages::provide(sh, Purpose::Demo)?;
    let demo = Built::binaries(sh)?.binary("demo")?;
    let root = Root::in_order_to(sh, "build a sealed test network and load eBPF programs")?;
    ensure!(root.passes(&demo, &[])?, "the demo failed");
    Ok(())
}
