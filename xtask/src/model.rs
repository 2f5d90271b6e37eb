//! The long run of the model test.

use std::time::SystemTime;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::packages::{self, Purpose};
use crate::root::Root;
use crate::workspace::Built;

const MODULE: &str = "model::";

#[derive(clap::Args)]
pub struct Args {
    /// How many steps to take, in episodes of 500
    #[arg(long, default_value_t = 100_000)]
    steps: u64,
    /// The seed of the first episode [default: from the clock]
    #[arg(long)]
    seed: Option<u64>,
}

pub fn run(sh: &Shell, args: &Args) -> Result<()> {
    packages::provide(sh, Purpose::Test)?;
    let tests = Built::everything(sh)?.test("kernel")?;
    let listed = cmd!(sh, "{tests} --ignored --list --format=terse {MODULE}").read()?;
    ensure!(!listed.is_empty(), "no test is named `{MODULE}`\nhelp: update {}", file!());
    let seed = args.seed.unwrap_or(SystemTime::UNIX_EPOCH.elapsed()?.as_secs());
    let root = Root::in_order_to(sh, "run the model test")?
        .with("ENFORCER_TEST_SEED", seed)
        .with("ENFORCER_TEST_STEPS", args.steps);
    let arguments = ["--ignored", "--nocapture", MODULE].map(str::to_owned);
    ensure!(root.passes(&tests, &arguments)?, "the kernel and the model disagree");
    Ok(())
}
