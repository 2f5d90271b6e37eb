//! `enforcer status`: what the kernel is enforcing, read from the kernel.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use linux::text::{printable, table};

use super::Places;
use crate::control::status::{self, Broker, Profile, Status, Workload};

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, places: &Places) -> Result<ExitCode> {
    let status = status::read(&places.state(), &places.root()?)?;
    let mut out = io::stdout().lock();
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&status)?)?;
    } else {
        print(&mut out, &status)?;
    }
    Ok(ExitCode::from(u8::from(!status.healthy)))
}

fn print(out: &mut impl Write, status: &Status) -> io::Result<()> {
    const AUDIT: &str = "*** AUDIT MODE: a profile marked AUDIT denies nothing ***";
    let loud = |mode: &str| if mode == "enforce" { mode.to_owned() } else { mode.to_uppercase() };
    if status.audit {
        writeln!(out, "{AUDIT}\n")?;
    }
    if let Some(hash) = &status.policy {
        let daemon = match status.daemon {
            true => "running",
            false => "not running: enforcement holds, but new matches and records wait for it",
        };
        writeln!(out, "policy  {hash:.12}\ndaemon  {daemon}\n")?;
        let row = |profile: &Profile| {
            let pods = profile.pods.iter().map(ToString::to_string);
            let selects: Vec<_> = profile.cgroups.iter().cloned().chain(pods).collect();
            [profile.name.clone(), loud(profile.mode), selects.join(" ")]
        };
        writeln!(
            out,
            "{}",
            table(["PROFILE", "MODE", "SELECTS"], status.profiles.iter().map(row))
        )?;
    }
    let row = |workload: &Workload| {
        let notes = [
            (workload.quarantined, "QUARANTINED"),
            (!workload.whole, "LINKS MISSING"),
            (workload.retained, "no longer selected: keeps its last policy"),
        ];
        let notes: Vec<_> =
            notes.iter().filter(|(holds, _)| *holds).map(|(_, note)| *note).collect();
        let [allowed, denied, would] =
            [workload.allowed, workload.denied, workload.would_deny].map(|n| n.to_string());
        [
            workload.pod.as_ref().unwrap_or(&workload.workload).clone(),
            workload.profile.clone(),
            loud(workload.mode),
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
    if !status.brokers.is_empty() {
        let row = |broker: &Broker| {
            let pids = Vec::from_iter(broker.pids.iter().map(ToString::to_string)).join(" ");
            [
                broker.profile.clone(),
                broker.port.map(|port| port.to_string()).unwrap_or_default(),
                pids,
            ]
        };
        write!(
            out,
            "\n{}",
            table(["BROKER OF", "PORT", "PROCESS"], status.brokers.iter().map(row))
        )?;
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
    for warning in &status.warnings {
        writeln!(out, "WARNING: {}", printable(warning))?;
    }
    for problem in &status.problems {
        writeln!(out, "UNHEALTHY: {problem}")?;
    }
    if status.audit {
        writeln!(out, "\n{AUDIT}")?;
    }
    Ok(())
}
