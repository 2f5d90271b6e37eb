//! `enforcer verify`: proves each workload, and lists what could still get around the boundary.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use linux::text::printable;

use super::Places;
use crate::verify::report::{Entry, Process, Report};

/// How many of a gap's processes the text names.
const NAMED: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Fail on a gap, on audit mode or on learn mode too
    #[arg(long)]
    strict: bool,
}

pub fn run(args: Args, places: &Places) -> Result<ExitCode> {
    let report = Report::make(&places.state(), &places.root()?, args.strict)?;
    let mut out = io::stdout().lock();
    if args.json {
        writeln!(out, "{}", serde_json::to_string(&report)?)?;
    } else {
        print(&report, &mut out)?;
    }
    Ok(u8::from(!report.passed).into())
}

fn print_workload(entry: &Entry, out: &mut impl Write) -> io::Result<()> {
    let (label, outcome) = match (entry.proof, entry.cause.as_deref()) {
        ("failed", cause) => ("FAILED", cause.unwrap_or_default()),
        (label, Some(cause)) => (label, cause),
        (label, None) if entry.quarantined => (label, "quarantined, and an attempt was denied"),
        _ if entry.is_audit() => ("AUDIT", "an attempt was seen, and NOT DENIED"),
        _ if entry.mode == "learn" => {
            ("LEARN", "an attempt was denied, but ANY PUBLIC NAME IS OPEN")
        }
        (label, None) if entry.name_failed => {
            (label, "an attempt from inside was denied, and a made-up name failed")
        }
        (label, None) => (label, "an attempt from inside was denied"),
    };
    let [workload, profile] = [&entry.workload, &entry.profile].map(|name| printable(name));
    writeln!(out, "{label:8} {workload} ({profile}): {outcome}")?;
    for gap in &entry.gaps {
        let name = |process: &Process| format!("{} {}", printable(&process.comm), process.pid);
        let mut names: Vec<_> = gap.processes.iter().take(NAMED).map(name).collect();
        if gap.processes.len() > NAMED {
            names.push(format!("{} more", gap.processes.len() - NAMED));
        }
        let who = if names.is_empty() { String::new() } else { format!(" ({})", names.join(", ")) };
        writeln!(out, "  gap:   {}{who}", printable(&gap.detail))?;
        writeln!(out, "  help:  {}", gap.fix)?;
    }
    Ok(())
}

fn print(report: &Report, out: &mut impl Write) -> io::Result<()> {
    report.workloads.iter().try_for_each(|entry| print_workload(entry, out))?;
    for cgroup in &report.other_layouts {
        writeln!(out, "UNPROVEN {} keeps the programs of another release", printable(cgroup))?;
    }
    for unmatched in &report.unmatched {
        writeln!(out, "UNMATCHED {unmatched}")?;
    }
    for warning in &report.warnings {
        writeln!(out, "WARNING  {}", printable(warning))?;
    }
    for problem in &report.problems {
        writeln!(out, "PROBLEM  {}", printable(problem))?;
    }
    if !report.problems.is_empty() {
        writeln!(out, "  help:  run `enforcer apply`, or start the daemon")?;
    }
    let [proven, skipped, failed] =
        ["proven", "skipped", "failed"].map(|proof| report.count(|entry| entry.proof == proof));
    let (gaps, plural) = (report.gaps(), if report.gaps() == 1 { "" } else { "s" });
    writeln!(out, "{proven} proven, {skipped} skipped, {failed} failed, {gaps} gap{plural}")?;
    // Last, so that it is what stays on the screen.
    if report.audit {
        let (audited, all) = (report.count(Entry::is_audit), report.workloads.len());
        writeln!(out, "AUDIT MODE: {audited} of {all} workloads are watched, NOT CONFINED")?;
    }
    Ok(())
}
