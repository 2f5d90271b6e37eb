//! Runs all tests: the unprivileged ones as the caller, then the lab's as root.

use anyhow::{Result, ensure};
use xshell::Shell;

use crate::host;
use crate::packages::{self, Purpose};
use crate::protocols::{self, Protocol};
use crate::root::Root;
use crate::workspace::{self, Built};

/// Runs the tests whose names contain one of `filters`, or all if there is none.
pub fn run(sh: &Shell, filters: &[String]) -> Result<()> {
    packages::provide(sh, Purpose::Test)?;
    packages::provide(sh, Purpose::Broker)?;
    let built = Built::everything(sh)?;
    // Terse, or every privileged test would be listed as ignored just before it runs.
    let options = ["--no-fail-fast", "--", "--format=terse"];
    workspace::cargo(sh, "test")?.args(options).args(filters).run()?;

    let missing = protocols::missing()?;
    let root = Root::in_order_to(sh, "run the tests that need the kernel")?;
    // Where cargo would start them.
    let _inside = sh.push_dir("tests");
    let skips = missing.iter().map(Protocol::skip);
    let mut arguments =
        [&["--ignored".to_owned()], &skips.collect::<Vec<_>>()[..], filters].concat();
    let option = "process.allowedNodeEnvironmentFlags.has('--use-env-proxy')";
    let old_node = host::system(sh, "node").args(["--print", option]).read()? != "true";
    arguments.extend(old_node.then(|| "--skip=needs_node22::".to_owned()));
    let passed = root.passes(&built.test("kernel")?, &arguments)?
        & root.passes(&built.test("broker")?, &arguments)?;
    if old_node {
        println!("NOT RUN: the tests in `needs_node22` need Node 22.21 or later");
    }
    missing.iter().for_each(Protocol::announce);
    ensure!(passed, "the privileged tests failed");
    Ok(())
}
