//! Cuts a workload off, or lets it back. Both write the kernel's map, and need no daemon.

use std::path::Path;

use anyhow::{Result, ensure};
use linux::cgroup::{Cgroup, Root};
use linux::text::printable;
use loader::{QuarantineGuard, StateDir};
use tracing::warn;

use super::revoke::{self, Revoked};
use super::socket;
use super::workloads::{self, Survey, Target};

pub enum Quarantined {
    /// With the flows that were aborted.
    Now(Cgroup, Vec<Revoked>),
    /// It has another release's programs, so its flows are stopped but not aborted.
    InOtherRelease(Cgroup),
}

pub enum Released {
    Now(Cgroup),
    WasNotQuarantined(Cgroup),
    /// It has another release's programs, so whether its parent is quarantined is not known.
    InOtherRelease(Cgroup),
}

pub fn quarantine(dir: &StateDir, root: &Root, target: &Target) -> Result<Quarantined> {
    let surveys = Survey::all(dir, root)?;
    let (survey, workload) = match target.find(&surveys, root) {
        Ok(found) => found,
        Err(error) => {
            let (dir, cgroup, anchor) = find_in_other_release(dir, root, target).ok_or(error)?;
            // Those programs may not be able to tell children apart.
            ensure!(
                cgroup == anchor,
                "cannot quarantine {} alone: it has the programs of another release\n\
                 help: quarantine {}, or select it in this release's policy",
                printable(&cgroup.label()),
                printable(&anchor.label())
            );
            QuarantineGuard::lock(&dir)?.quarantine_in_any_layout(anchor.id)?;
            return Ok(Quarantined::InOtherRelease(cgroup));
        }
    };
    let dir = survey.store.dir();
    QuarantineGuard::lock(dir)?.quarantine(workload.anchor.id, workload.cgroup.id)?;
    let revoked = revoke::revoke(&survey.store, &survey.observed)?;
    report(dir, &revoked);
    ensure!(
        workload.whole,
        "{} is marked as quarantined, but some of its links are missing\n\
         help: run `enforcer apply`, or start the daemon, to restore them",
        printable(&workload.cgroup.label())
    );
    Ok(Quarantined::Now(workload.cgroup.clone(), revoked))
}

pub fn release(dir: &StateDir, root: &Root, target: &Target) -> Result<Released> {
    let surveys = Survey::all(dir, root)?;
    let (survey, workload) = match target.find(&surveys, root) {
        Ok(found) => found,
        Err(error) => {
            let (dir, cgroup, _) = find_in_other_release(dir, root, target).ok_or(error)?;
            QuarantineGuard::lock(&dir)?.release([cgroup.id])?;
            return Ok(Released::InOtherRelease(cgroup));
        }
    };
    QuarantineGuard::lock(survey.store.dir())?.release([workload.cgroup.id])?;
    report(survey.store.dir(), &[]);
    ensure!(
        !survey.store.quarantined()?.contains_key(&workload.anchor.id),
        "{} is still cut off, because its parent is quarantined\nhelp: release {}",
        printable(&workload.cgroup.label()),
        printable(&workload.anchor.label())
    );
    let cgroup = workload.cgroup.clone();
    Ok(if workload.quarantined {
        Released::Now(cgroup)
    } else {
        Released::WasNotQuarantined(cgroup)
    })
}

fn report(dir: &StateDir, revoked: &[Revoked]) {
    if let Err(error) = socket::report_quarantine(dir, revoked) {
        warn!("the change is in force, but may have no record: {error:#}");
    }
}

/// The directory of pins, the cgroup that is meant, and the anchor at or above that cgroup.
fn find_in_other_release(
    dir: &StateDir,
    root: &Root,
    target: &Target,
) -> Option<(StateDir, Cgroup, Cgroup)> {
    let is_meant: Box<dyn Fn(&Cgroup) -> bool> = match target {
        Target::Process(pid) => {
            let holder = root.of_process(*pid).ok()??;
            Box::new(move |cgroup| holder.name.starts_with(&cgroup.name))
        }
        Target::Named(name) => {
            Path::new(name).file_name()?;
            Box::new(move |cgroup| cgroup.name.ends_with(name))
        }
    };
    let mut found = Vec::new();
    for (dir, anchor) in workloads::of_other_releases(dir, root).ok()? {
        let mut candidates = [anchor.clone()].into_iter().chain(anchor.children().ok()?);
        found.extend(candidates.find(&is_meant).map(|cgroup| (dir, cgroup, anchor)));
    }
    found.pop().filter(|_| found.is_empty())
}
