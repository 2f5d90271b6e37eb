//! `enforcer apply`: puts a policy in force, and exits. The enforcement stays.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use linux::text::printable;
use loader::Plan;
use tracing::info;

use super::Places;
use crate::control::apply;
use crate::control::policy_file::DEFAULT_PATH;

#[derive(clap::Args)]
pub struct Args {
    /// The policy file
    #[arg(long, value_name = "FILE", default_value = DEFAULT_PATH)]
    policy: PathBuf,
    /// Print the steps, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: Args, places: &Places) -> Result<ExitCode> {
    let root = places.host_root()?;
    if args.dry_run {
        let round = apply::dry_run(&args.policy, &places.state(), &root)?;
        print(&round.plan, "would ")?;
        for cgroup in &round.plan.over_limit {
            info!("{} would be NOT COVERED: it is past the limit", printable(&cgroup.label()));
        }
        let is_whole = round.plan.over_limit.is_empty() && round.selection.faults.is_empty();
        return Ok(ExitCode::from(u8::from(!is_whole)));
    }
    let (round, revoked) = apply::apply(&args.policy, &places.state_dir, &root)?;
    print(&round.plan, "")?;
    revoked.iter().for_each(|flows| info!("{flows}"));
    round.uncovered.iter().for_each(|uncovered| info!("{uncovered}"));
    round.brokers.faults.iter().for_each(|fault| info!("{fault}"));
    let is_whole = round.uncovered.is_empty()
        && round.selection.faults.is_empty()
        && round.brokers.faults.is_empty();
    Ok(ExitCode::from(u8::from(!is_whole)))
}

fn print(plan: &Plan, mood: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if plan.steps.is_empty() {
        writeln!(out, "nothing to change")?;
    }
    plan.steps.iter().try_for_each(|step| writeln!(out, "{mood}{step}"))
}
