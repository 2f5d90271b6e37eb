//! `enforcer reload`: has the daemon, or a `run`, read its policy file again.

use std::process::ExitCode;

use anyhow::Result;

use super::Places;
use crate::control::socket;
use crate::control::workloads::{Survey, Target};

#[derive(clap::Args)]
pub struct Args {
    /// A workload of the run to reload, as `status` prints it [default: reload the daemon]
    workload: Option<String>,
    /// Reload the run that holds this process
    #[arg(long, conflicts_with = "workload")]
    pid: Option<u32>,
}

pub fn run(args: Args, places: &Places) -> Result<ExitCode> {
    let mut dir = places.state();
    if let Some(target) = args.workload.map(Target::Named).or(args.pid.map(Target::Process)) {
        let root = places.root()?;
        dir = target.find(&Survey::all(&dir, &root)?, &root)?.0.store.dir().clone();
    }
    println!("loaded the policy {:.12}", socket::reload(&dir)?);
    Ok(ExitCode::SUCCESS)
}
