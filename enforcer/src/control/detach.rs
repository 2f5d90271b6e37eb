//! Removes enforcement. Every lock has been released when these functions return.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use linux::cgroup::{Cgroup, Root};
use linux::text::printable;
use loader::{Garbage, Observed, Size, StateDir, Store, Writer};
use tracing::warn;

use super::brokers::Home;
use super::workloads::{Survey, Target, Workload};

/// Removes all pinned state, and gives how many cgroups that uncovered. `None` if there was no state.
pub fn all(dir: &StateDir, root: Option<&Root>) -> Result<Option<usize>> {
    if !dir.path().try_exists()? {
        return Ok(None);
    }
    let _no_daemon = dir.try_borrow()?.context(
        "cannot detach: a daemon is running, and would attach again\nhelp: stop it first",
    )?;
    let unread = Store::open(dir)?.map_or(Ok(0), |store| store.unread_events())?;
    // A broker must not outlive what confines it.
    let end_brokers = |root| {
        // State that cannot be read must still be removable.
        let observed = Store::open(dir).ok().flatten().and_then(|store| store.observe(root).ok());
        Home::of_host(root, dir).end_brokers(&observed.unwrap_or_default())
    };
    let brokers = root.map(end_brokers).transpose()?;
    let count = loader::detach_all(dir)?.saturating_sub(brokers.unwrap_or(0));
    if unread > 0 {
        warn!("{unread} decisions that no daemon had read were discarded");
    }
    Ok(Some(count))
}

/// Adds each cgroup that it detaches to `detached`, which therefore holds after a failure too.
pub fn some(
    dir: &StateDir,
    root: &Root,
    targets: &[Target],
    detached: &mut Vec<Cgroup>,
) -> Result<()> {
    let survey = Survey::take(dir, root)?;
    let no_daemon = dir.path().exists().then(|| dir.try_borrow()).transpose()?.flatten();
    let others = Observed::without_store(dir)?.others;
    let in_other_release = |target: &Target| {
        let Target::Named(name) = target else { return None };
        let cgroup = root.get(Path::new(name)).ok()?;
        others.iter().any(|other| other.cgroups.contains_key(&cgroup.id)).then_some(cgroup)
    };
    let find = |target: &Target| match target.find(survey.as_slice(), root) {
        Ok((_, workload)) => check(workload, no_daemon.is_none()).map(|()| workload.cgroup.clone()),
        Err(error) => in_other_release(target).ok_or(error),
    };
    let cgroups: Vec<_> = targets.iter().map(find).collect::<Result<_>>()?;

    let writer = Writer::open(dir, Size::Full)?;
    for cgroup in cgroups {
        writer.detach(cgroup.id)?;
        detached.push(cgroup);
    }
    let garbage = Garbage::find(&writer, &writer.observe_fast(root)?)?;
    writer.sweep(&garbage, &garbage)
}

fn check(workload: &Workload, has_daemon: bool) -> Result<()> {
    let name = printable(&workload.cgroup.label()).into_owned();
    ensure!(
        !workload.is_broker(),
        "cannot detach {name}: it is a broker, which ends when its profile has no workload"
    );
    ensure!(
        workload.cgroup == workload.anchor,
        "cannot detach {name} alone: the programs are on its parent\nhelp: detach {}",
        printable(&workload.anchor.label())
    );
    ensure!(
        !has_daemon || workload.retained,
        "cannot detach {name}: the daemon's policy selects it, so it would be attached again\n\
         help: remove it from the policy first"
    );
    if workload.quarantined {
        warn!("detaching {name} also ends its quarantine");
    }
    Ok(())
}
