//! `enforcer detach`: the one way to remove enforcement.

use std::process::ExitCode;

use anyhow::Result;
use linux::text::printable;
use nix::sys::signal::{SigSet, Signal};

use super::Places;
use crate::control::detach;
use crate::control::workloads::Target;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// Then wait for a signal, as a DaemonSet's container must
    #[arg(long)]
    stay: bool,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Which {
    /// Workloads as `status` prints them
    #[arg(value_name = "WORKLOAD")]
    workloads: Vec<String>,
    /// The workload that holds this process
    #[arg(long)]
    pid: Option<u32>,
    /// Every workload, with all pinned state. Commands under `run` stay confined
    #[arg(long)]
    all: bool,
}

pub fn run(args: Args, places: &Places) -> Result<ExitCode> {
    detach(args.which, places)?;
    if args.stay {
        let stop = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
        stop.thread_block().and_then(|()| stop.wait())?;
    }
    Ok(ExitCode::SUCCESS)
}

fn detach(which: Which, places: &Places) -> Result<()> {
    if which.all {
        match detach::all(&places.state(), places.root().ok().as_ref())? {
            Some(count) => println!("detached {count} cgroups"),
            None => println!("nothing was attached"),
        }
        return Ok(());
    }
    let named = which.workloads.into_iter().map(Target::Named);
    let targets: Vec<_> = named.chain(which.pid.map(Target::Process)).collect();
    let mut detached = Vec::new();
    let outcome = detach::some(&places.state(), &places.root()?, &targets, &mut detached);
    detached.iter().for_each(|cgroup| println!("detached {}", printable(&cgroup.label())));
    outcome
}
