//! `enforcer quarantine` and `enforcer release`. They write the kernel's map, and need no daemon.

use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::Places;
use crate::kernel::Observed;
use crate::revoke;
use crate::text::{printable, say};
use crate::workloads::{self, Survey, Workload};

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
        ensure!(
            !surveys.is_empty() || Observed::without_store(&places.state())?.others.is_empty(),
            "cannot find the workload: it is covered by the programs of another release\n\
             help: start this release's daemon, or run `enforcer apply`, to take it over"
        );
        match self.pid {
            Some(pid) => workloads::of_process(surveys, &places.root()?, pid),
            None => workloads::find(surveys, self.workload.as_deref().unwrap_or_default()),
        }
    }
}

pub fn quarantine(args: Args, places: &Places) -> Result<ExitCode> {
    let surveys = places.surveys()?;
    let (survey, workload) = args.find(&surveys, places)?;
    survey.store.quarantine(workload.anchor.id, workload.cgroup.id)?;
    let name = printable(&workload.cgroup.label()).into_owned();
    let revoked = revoke::revoke(&survey.store, &survey.observed)?;
    ensure!(
        workload.whole,
        "{name} is marked as quarantined, but some of its links are missing\n\
         help: run `enforcer apply`, or start the daemon, to restore them"
    );
    println!("quarantined {name}");
    revoked.iter().for_each(|flows| say!("{flows}"));
    Ok(ExitCode::SUCCESS)
}

pub fn release(args: Args, places: &Places) -> Result<ExitCode> {
    let surveys = places.surveys()?;
    let (survey, workload) = args.find(&surveys, places)?;
    survey.store.release([workload.cgroup.id])?;
    let name = printable(&workload.cgroup.label()).into_owned();
    ensure!(
        !survey.store.quarantined()?.contains_key(&workload.anchor.id),
        "{name} is still cut off, because its parent is quarantined\nhelp: release {}",
        printable(&workload.anchor.label())
    );
    println!("{name} {}", if workload.quarantined { "is released" } else { "was not quarantined" });
    Ok(ExitCode::SUCCESS)
}
