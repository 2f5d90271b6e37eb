//! Builds the demo and runs it as root.

use anyhow::{Result, ensure};
use xshell::Shell;

use crate::packages::{self, Purpose};
use crate::root::Root;
use crate::workspace::Built;

#[derive(clap::Args)]
pub struct Args {
    /// Use the optimised build of `cargo xtask test`, which is quicker only if that has been run
    #[arg(long)]
    release: bool,
}

/// Fails unless each of the demo's claims holds.
pub fn run(sh: &Shell, args: &Args) -> Result<()> {
    packages::provide(sh, Purpose::Demo)?;
    let built = if args.release { Built::binaries(sh)? } else { Built::debug_demo(sh)? };
    let demo = built.binary("demo")?;
    let root = Root::in_order_to(sh, "build a sealed test network and load eBPF programs")?;
    ensure!(root.passes(&demo, &[])?, "the demo failed");
    Ok(())
}
