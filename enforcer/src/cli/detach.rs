//! `enforcer detach`: the one way to remove enforcement.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use nix::sys::signal::{SigSet, Signal};

use super::Places;
use crate::control::workloads::{self, Survey};
use linux::text::printable;
use loader::{Observed, Size, Store, Writer};
use tracing::warn;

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
    detach(&args.which, places)?;
    if args.stay {
        let stop = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
        stop.thread_block().and_then(|()| stop.wait())?;
    }
    Ok(ExitCode::SUCCESS)
}

fn detach(args: &Which, places: &Places) -> Result<()> {
    let dir = places.state();
    if args.all && !dir.path().try_exists()? {
        println!("nothing was attached");
        return Ok(());
    }
    let surveys = if args.all { None } else { Survey::take(&dir, &places.root()?)? };
    let no_daemon = dir.path().exists().then(|| dir.try_borrow()).transpose()?.flatten();
    if args.all {
        ensure!(
            no_daemon.is_some(),
            "cannot detach: a daemon is running, and would attach again\nhelp: stop it first"
        );
        let unread = Store::open(&dir)?.map_or(Ok(0), |store| store.unread_events())?;
        let count = loader::detach_all(&dir)?;
        drop(no_daemon);
        println!("detached {count} cgroups");
        if unread > 0 {
            warn!("{unread} decisions that no daemon had read were discarded");
        }
        return Ok(());
    }

    let (root, surveys) = (places.root()?, surveys.as_slice());
    let mut found = Vec::from_iter(args.pid.map(|pid| workloads::of_process(surveys, &root, pid)));
    let mut cgroups = Vec::new();
    let others = Observed::without_store(&dir)?.others;
    for name in &args.workloads {
        let in_other = |id| others.iter().any(|other| other.cgroups.contains_key(&id));
        match (workloads::find(surveys, name), root.get(Path::new(name))) {
            (Err(_), Ok(cgroup)) if in_other(cgroup.id) => cgroups.push(cgroup),
            (workload, _) => found.push(workload),
        }
    }
    for workload in found {
        let (_, workload) = workload?;
        let [name, anchor] = [&workload.cgroup, &workload.anchor].map(|it| it.label());
        let (name, anchor) = (printable(&name), printable(&anchor));
        ensure!(
            workload.cgroup == workload.anchor,
            "cannot detach {name} alone: the programs are on its parent\nhelp: detach {anchor}"
        );
        ensure!(
            no_daemon.is_some() || workload.retained,
            "cannot detach {name}: the daemon's policy selects it, so it would be attached again\n\
             help: remove it from the policy first"
        );
        if workload.quarantined {
            warn!("detaching {name} also ends its quarantine");
        }
        cgroups.push(workload.cgroup.clone());
    }
    let writer = Writer::open(&dir, Size::Full)?;
    let mut detached = Vec::new();
    let outcome =
        cgroups.iter().try_for_each(|it| writer.detach(it.id).map(|()| detached.push(it)));
    let outcome = outcome.and_then(|()| {
        let garbage = loader::Garbage::find(&writer, &writer.observe_fast(&root)?)?;
        writer.sweep(&garbage, &garbage)
    });
    // Standard output may be stuck, and must not keep a daemon or an apply waiting.
    drop((writer, no_daemon));
    detached.iter().for_each(|cgroup| println!("detached {}", printable(&cgroup.label())));
    outcome
}
