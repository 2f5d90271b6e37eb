//! `enforcer quarantine` and `enforcer release`. They write the kernel's map, and need no daemon.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::Places;
use crate::control::revoke;
use crate::control::workloads::{self, Survey, Workload};
use linux::cgroup::Cgroup;
use linux::text::printable;
use loader::{QuarantineGuard, StateDir};
use tracing::info;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Args {
    /// A workload as `status` prints it, the end of its path, or its instance id
    workload: Option<String>,
    /// The workload that holds this process
    #[arg(long)]
    pid: Option<u32>,
}

impl Args {
    fn find<'a>(
        &self,
        surveys: &'a [Survey],
        places: &Places,
    ) -> Result<(&'a Survey, &'a Workload)> {
        match self.pid {
            Some(pid) => workloads::of_process(surveys, &places.root()?, pid),
            None => workloads::find(surveys, self.workload.as_deref().unwrap_or_default()),
        }
    }

    /// The cgroup that is meant, and the anchor at or above it, if that has another release's programs.
    fn find_elsewhere(&self, places: &Places) -> Option<(StateDir, Cgroup, Cgroup)> {
        let root = places.root().ok()?;
        let holder = self.pid.and_then(|pid| root.of_process(pid).ok()?);
        let name = Path::new(self.workload.as_deref().unwrap_or_default());
        let mut found = Vec::new();
        for (dir, anchor) in workloads::of_other_releases(&places.state(), &root).ok()? {
            let is_meant = |cgroup: &Cgroup| match &holder {
                Some(holder) => holder.name.starts_with(&cgroup.name),
                None => name.file_name().is_some() && cgroup.name.ends_with(name),
            };
            let mut candidates = [anchor.clone()].into_iter().chain(anchor.children().ok()?);
            found.extend(candidates.find(is_meant).map(|cgroup| (dir, cgroup, anchor)));
        }
        found.pop().filter(|_| found.is_empty())
    }
}

pub fn quarantine(args: Args, places: &Places) -> Result<ExitCode> {
    let surveys = places.surveys()?;
    let (survey, workload) = match args.find(&surveys, places) {
        Ok(found) => found,
        Err(error) => return quarantine_elsewhere(args.find_elsewhere(places).ok_or(error)?),
    };
    QuarantineGuard::lock(survey.store.dir())?
        .quarantine(workload.anchor.id, workload.cgroup.id)?;
    let name = printable(&workload.cgroup.label()).into_owned();
    let revoked = revoke::revoke(&survey.store, &survey.observed)?;
    ensure!(
        workload.whole,
        "{name} is marked as quarantined, but some of its links are missing\n\
         help: run `enforcer apply`, or start the daemon, to restore them"
    );
    println!("quarantined {name}");
    revoked.iter().for_each(|flows| info!("{flows}"));
    Ok(ExitCode::SUCCESS)
}

fn quarantine_elsewhere((dir, cgroup, anchor): (StateDir, Cgroup, Cgroup)) -> Result<ExitCode> {
    let [name, parent] = [&cgroup, &anchor].map(|it| printable(&it.label()).into_owned());
    // Those programs may not be able to tell children apart.
    ensure!(
        cgroup == anchor,
        "cannot quarantine {name} alone: it has the programs of another release\n\
         help: quarantine {parent}, or select it in this release's policy"
    );
    QuarantineGuard::lock(&dir)?.quarantine_in_any_layout(anchor.id)?;
    println!("quarantined {name}");
    info!("{name} has the programs of another release, so its flows are stopped but not aborted");
    Ok(ExitCode::SUCCESS)
}

pub fn release(args: Args, places: &Places) -> Result<ExitCode> {
    let surveys = places.surveys()?;
    let (survey, workload) = match args.find(&surveys, places) {
        Ok(found) => found,
        Err(error) => {
            let (dir, cgroup, _) = args.find_elsewhere(places).ok_or(error)?;
            QuarantineGuard::lock(&dir)?.release([cgroup.id])?;
            println!("{} has no quarantine of its own now", printable(&cgroup.label()));
            return Ok(ExitCode::SUCCESS);
        }
    };
    QuarantineGuard::lock(survey.store.dir())?.release([workload.cgroup.id])?;
    let name = printable(&workload.cgroup.label()).into_owned();
    ensure!(
        !survey.store.quarantined()?.contains_key(&workload.anchor.id),
        "{name} is still cut off, because its parent is quarantined\nhelp: release {}",
        printable(&workload.anchor.label())
    );
    println!("{name} {}", if workload.quarantined { "is released" } else { "was not quarantined" });
    Ok(ExitCode::SUCCESS)
}
