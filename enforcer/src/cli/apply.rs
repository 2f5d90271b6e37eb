//! `enforcer apply`: puts a policy in force, and exits. The enforcement stays.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::Places;
use crate::control::discovery::Selection;
use crate::control::enforce;
use crate::control::policy_file::DEFAULT_PATH;
use crate::control::revoke;
use linux::text::printable;
use loader::{Observed, Plan, Size, StateDir, Store, Writer};
use tracing::{info, warn};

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
    let (policy, _) = enforce::load(&args.policy, &root, None)?;
    let plan = |observed: &Observed| -> Result<(Plan, Vec<String>)> {
        let (plan, selection) =
            enforce::plan(&root, observed, &policy, Selection::default(), |_| ())?;
        selection.warnings.iter().for_each(|warning| warn!("{warning}"));
        selection.unmatched.iter().for_each(|unmatched| warn!("{unmatched}"));
        selection.faults.iter().for_each(|fault| info!("{fault}"));
        Ok((plan, selection.faults))
    };
    if args.dry_run {
        let (plan, faults) = plan(&match Store::open(&places.state())? {
            Some(store) => store.observe(&root)?,
            None => Observed::without_store(&places.state())?,
        })?;
        print(&plan, "would ")?;
        for cgroup in &plan.over_limit {
            info!("{} would be NOT COVERED: it is past the limit", printable(&cgroup.label()));
        }
        return Ok(ExitCode::from(u8::from(!plan.over_limit.is_empty() || !faults.is_empty())));
    }

    let dir = StateDir::create(&places.state_dir)?;
    let no_daemon = dir.try_borrow()?.context(
        "cannot apply a policy: a daemon is running, and holds the lock\n\
         help: change its policy file, which it reloads",
    )?;
    let writer = Writer::open(&dir, Size::Full)?;
    let (plan, faults) = plan(&writer.observe(&root)?)?;
    let uncovered = writer.apply(&plan, &policy)?;
    let observed = writer.observe_fast(&root)?;
    // Even with no step: an earlier apply may have been killed just after its switch.
    let revoked = revoke::revoke(&writer, &observed)?;
    let garbage = loader::Garbage::find(&writer, &observed)?;
    writer.sweep(&garbage, &garbage)?;
    // Standard output may be stuck, and must not keep a daemon or another apply waiting.
    drop((writer, no_daemon));

    print(&plan, "")?;
    revoked.iter().for_each(|flows| info!("{flows}"));
    uncovered.iter().for_each(|uncovered| info!("{uncovered}"));
    Ok(ExitCode::from(u8::from(!uncovered.is_empty() || !faults.is_empty())))
}

fn print(plan: &Plan, mood: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if plan.steps.is_empty() {
        writeln!(out, "nothing to change")?;
    }
    plan.steps.iter().try_for_each(|step| writeln!(out, "{mood}{step}"))
}
