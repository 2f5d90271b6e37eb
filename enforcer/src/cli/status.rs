//! `enforcer status`: what the kernel is enforcing, read from the kernel.

use std::collections::HashMap;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use enforcer_common::Verdict;
use serde::Serialize;

use super::Places;
use crate::control::discovery::Unmatched;
use crate::control::workloads::Survey;
use linux::instances::Instances;
use linux::text::{printable, table};

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Status {
    policy: Option<String>,
    daemon: bool,
    healthy: bool,
    audit: bool,
    problems: Vec<String>,
    /// Patterns that match no cgroup now.
    unmatched: Vec<Unmatched>,
    profiles: Vec<Profile>,
    workloads: Vec<Workload>,
    /// Cgroups that only the programs of another release cover.
    other_layouts: Vec<String>,
}

#[derive(Serialize)]
struct Profile {
    name: String,
    mode: &'static str,
    cgroups: Vec<String>,
    pods: Vec<policy::PodSelector>,
}

#[derive(Serialize)]
struct Workload {
    workload: String,
    /// `NAMESPACE/NAME`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pod: Option<String>,
    instance: String,
    profile: String,
    mode: &'static str,
    quarantined: bool,
    retained: bool,
    whole: bool,
    allowed: u64,
    denied: u64,
    would_deny: u64,
    lost: u64,
}

pub fn run(args: Args, places: &Places) -> Result<ExitCode> {
    let status = read(places)?;
    let mut out = io::stdout().lock();
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&status)?)?;
    } else {
        print(&mut out, &status)?;
    }
    Ok(ExitCode::from(u8::from(!status.healthy)))
}

fn mode(audit: bool) -> &'static str {
    if audit { "audit" } else { "enforce" }
}

fn read(places: &Places) -> Result<Status> {
    let (dir, surveys) = (places.state(), places.surveys()?);
    let mut status = Status::default();
    let own = surveys.iter().find(|survey| survey.store.dir().path() == dir.path());
    status.unmatched = own.map(|survey| survey.unmatched.clone()).unwrap_or_default();
    if let Some(policy) = own.and_then(|survey| survey.observed.policy.as_ref()) {
        status.policy = Some(policy.hash.clone());
        status.daemon = dir.try_borrow()?.is_none();
        status.profiles.extend(policy.profiles.iter().map(|it| Profile {
            name: it.name.clone(),
            mode: mode(it.is_audit()),
            cgroups: it.cgroups.clone(),
            pods: it.pods.clone(),
        }));
    }
    for survey in &surveys {
        status.problems.extend_from_slice(&survey.problems);
        status.workloads.extend(workloads(survey)?);
    }
    let others = crate::control::workloads::of_other_releases(&dir, &places.root()?)?;
    status.other_layouts.extend(others.iter().map(|(_, cgroup)| cgroup.label()));
    if status.policy.is_none() && status.workloads.is_empty() {
        status.problems.push("no policy is applied".into());
    }
    let modes = status.profiles.iter().map(|it| it.mode);
    status.audit = modes.chain(status.workloads.iter().map(|it| it.mode)).any(|it| it == "audit");
    status.healthy = status.problems.is_empty();
    Ok(status)
}

fn workloads(survey: &Survey) -> Result<Vec<Workload>> {
    let instances = Instances::new()?;
    let tallies: HashMap<_, _> = survey.store.counters().workloads()?.into_iter().collect();
    let childless = |anchor: &&_| {
        let anchor: &crate::control::workloads::Workload = anchor;
        anchor.is_split() && !survey.workloads.iter().any(|it| it.anchor.id == anchor.cgroup.id)
    };
    // An empty slice is no workload, but one that is retained needs a name to be detached by.
    let empty = survey.anchors().iter().filter(|anchor| anchor.retained).filter(childless);
    let describe = |it: &crate::control::workloads::Workload| {
        let tally = tallies.get(&it.cgroup.id).copied().unwrap_or_default();
        let count = |verdict: Verdict| tally.verdicts[usize::from(verdict.0)];
        Workload {
            workload: it.cgroup.label(),
            pod: survey
                .store
                .metadata()
                .pod(it.cgroup.id)
                .ok()
                .flatten()
                .map(|pod| pod.to_string()),
            instance: instances.of(it.cgroup.id),
            profile: it.profile.clone(),
            mode: mode(it.is_audit()),
            quarantined: it.quarantined,
            retained: it.retained,
            whole: it.whole,
            allowed: count(Verdict::ALLOW),
            denied: count(Verdict::DENY),
            would_deny: count(Verdict::WOULD_DENY),
            lost: tally.dropped,
        }
    };
    Ok(survey.workloads.iter().chain(empty).map(describe).collect())
}

fn print(out: &mut impl Write, status: &Status) -> io::Result<()> {
    const AUDIT: &str = "*** AUDIT MODE: a profile marked AUDIT denies nothing ***";
    let loud = |mode: &str| if mode == "audit" { "AUDIT".to_owned() } else { mode.to_owned() };
    if status.audit {
        writeln!(out, "{AUDIT}\n")?;
    }
    if let Some(hash) = &status.policy {
        let daemon = match status.daemon {
            true => "running",
            false => "not running: enforcement holds, but new matches and records wait for it",
        };
        writeln!(out, "policy  {hash:.12}\ndaemon  {daemon}\n")?;
        let row = |it: &Profile| {
            let pods = it.pods.iter().map(ToString::to_string);
            let selects: Vec<_> = it.cgroups.iter().cloned().chain(pods).collect();
            [it.name.clone(), loud(it.mode), selects.join(" ")]
        };
        writeln!(
            out,
            "{}",
            table(["PROFILE", "MODE", "SELECTS"], status.profiles.iter().map(row))
        )?;
    }
    let row = |it: &Workload| {
        let notes = [
            (it.quarantined, "QUARANTINED"),
            (!it.whole, "LINKS MISSING"),
            (it.retained, "no longer selected: keeps its last policy"),
        ];
        let notes: Vec<_> = notes.iter().filter(|(holds, _)| *holds).map(|(_, it)| *it).collect();
        let [allowed, denied, would] =
            [it.allowed, it.denied, it.would_deny].map(|n| n.to_string());
        [
            it.pod.as_ref().unwrap_or(&it.workload).clone(),
            it.profile.clone(),
            loud(it.mode),
            allowed,
            denied,
            would,
            notes.join(", "),
        ]
    };
    if status.workloads.is_empty() {
        writeln!(out, "no workloads")?;
    } else {
        let head = ["WORKLOAD", "PROFILE", "MODE", "ALLOWED", "DENIED", "WOULD DENY", ""];
        write!(out, "{}", table(head, status.workloads.iter().map(row)))?;
    }
    for cgroup in &status.other_layouts {
        let cgroup = printable(cgroup);
        writeln!(
            out,
            "{cgroup} keeps the programs and policy of another release until it ends, or is selected or detached"
        )?;
    }
    for unmatched in &status.unmatched {
        writeln!(out, "UNMATCHED: {unmatched}")?;
    }
    for problem in &status.problems {
        writeln!(out, "UNHEALTHY: {problem}")?;
    }
    if status.audit {
        writeln!(out, "\n{AUDIT}")?;
    }
    Ok(())
}
