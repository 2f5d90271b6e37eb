//! Runs all tests: the unprivileged ones as the caller, then the lab's as root.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::packages::{self, Purpose};
use crate::protocols;
use crate::root::Root;
use crate::workspace::Built;

/// Runs the tests whose names contain one of `filters`, or all if there is none.
pub fn run(sh: &Shell, filters: &[String]) -> Result<()> {
    packages::provide(sh, Purpose::Test)?;
    let kernel_tests = Built::everything(sh)?.test("kernel")?;
    // Terse, or every privileged test would be listed as ignored just before it runs.
    cmd!(sh, "cargo test --workspace --no-fail-fast -- --format=terse {filters...}").run()?;

    let missing = protocols::missing()?;
    let root = Root::to(sh, "run the tests that need the kernel")?;
    // Where cargo would start them.
    let _inside = sh.push_dir("tests");
    let skips = missing.iter().map(|protocol| format!("--skip={}::", protocol.module));
    let arguments = [&["--ignored".to_owned()], &skips.collect::<Vec<_>>()[..], filters].concat();
    let passed = root.passes(&kernel_tests, &arguments)?;
    for protocol in missing {
        let (name, module) = (protocol.name, protocol.module);
        println!("NOT RUN: this kernel lacks {name}, which the tests in `{module}` modules need");
    }
    ensure!(passed, "the kernel tests failed");
    Ok(())
}
