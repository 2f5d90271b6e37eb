//! `enforcer verify`: proves each workload, and lists what could still get around the boundary.

use std::collections::HashSet;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use super::Places;
use crate::control::discovery::Unmatched;
use crate::control::workloads::{self, Survey, Workload};
use crate::verify::{self, Gap, GapKind, Proof};
use linux::text::printable;

/// How many of a gap's processes the text names.
const NAMED: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Fail on a gap or on audit mode too
    #[arg(long)]
    strict: bool,
}

#[derive(Default, Serialize)]
struct Report {
    /// Whether the exit status is zero.
    passed: bool,
    /// Whether any workload is in audit mode.
    audit: bool,
    problems: Vec<String>,
    /// Patterns that match no cgroup now.
    unmatched: Vec<Unmatched>,
    /// Cgroups that only the programs of another release cover.
    other_layouts: Vec<String>,
    workloads: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    workload: String,
    profile: String,
    mode: &'static str,
    quarantined: bool,
    proof: &'static str,
    /// Why it was skipped, or failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<String>,
    gaps: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    kind: GapKind,
    detail: String,
    fix: &'static str,
    processes: Vec<Process>,
}

#[derive(Serialize)]
struct Process {
    pid: u32,
    comm: String,
}

pub fn run(args: Args, places: &Places) -> Result<ExitCode> {
    let surveys = places.surveys()?;
    let others = workloads::of_other_releases(&places.state(), &places.root()?)?;
    let mut report = Report::default();
    if surveys.iter().all(|it| it.observed.policy.is_none() && it.anchors().is_empty()) {
        report.problems.push(match others.is_empty() {
            true => "no policy is applied, so nothing is enforced".into(),
            false => "no policy is applied by this release".into(),
        });
    }
    report.other_layouts = others.iter().map(|(_, cgroup)| cgroup.label()).collect();
    for survey in &surveys {
        let workloads = subjects(survey);
        let gaps = verify::gaps(&survey.store, &workloads)?;
        for (workload, gaps) in workloads.into_iter().zip(gaps) {
            let proof = verify::prove(&survey.store, workload);
            report.workloads.push(Entry::new(workload, proof, gaps));
        }
        report.problems.extend(survey.problems.iter().cloned());
        // A run takes a profile whatever that selects.
        if survey.store.dir().path() == places.state().path() {
            report.unmatched.clone_from(&survey.unmatched);
        }
    }
    report.audit = report.count(Entry::is_audit) > 0;
    let sound = report.problems.is_empty() && report.count(|it| it.proof == "failed") == 0;
    report.passed = sound && !(args.strict && (report.audit || report.gaps() > 0));

    let mut out = io::stdout().lock();
    if args.json {
        writeln!(out, "{}", serde_json::to_string(&report)?)?;
    } else {
        report.print(&mut out)?;
    }
    Ok(u8::from(!report.passed).into())
}

/// The workloads, and each anchor that has none yet: its first child must be born confined.
fn subjects(survey: &Survey) -> Vec<&Workload> {
    let in_use: HashSet<_> = survey.workloads.iter().map(|it| it.anchor.id).collect();
    let empty = survey.anchors().iter().filter(|it| !in_use.contains(&it.anchor.id));
    survey.workloads.iter().chain(empty).collect()
}

impl Entry {
    fn new(workload: &Workload, proof: Proof, gaps: Vec<Gap>) -> Self {
        let (proof, cause) = match proof {
            Proof::Proven => ("proven", None),
            Proof::Skipped(cause) => ("skipped", Some(cause)),
            Proof::Failed(cause) => ("failed", Some(cause)),
        };
        let finding = |Gap { kind, detail, processes }| Finding {
            kind,
            detail,
            fix: kind.fix(),
            processes: processes.into_iter().map(|(pid, comm)| Process { pid, comm }).collect(),
        };
        Self {
            workload: workload.cgroup.label(),
            profile: workload.profile.clone(),
            mode: if workload.is_audit() { "audit" } else { "enforce" },
            quarantined: workload.quarantined,
            proof,
            cause,
            gaps: gaps.into_iter().map(finding).collect(),
        }
    }

    fn is_audit(&self) -> bool {
        self.mode == "audit"
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let (label, outcome) = match (self.proof, self.cause.as_deref()) {
            ("failed", cause) => ("FAILED", cause.unwrap_or_default()),
            (label, Some(cause)) => (label, cause),
            (label, None) if self.quarantined => (label, "quarantined, and an attempt was denied"),
            _ if self.is_audit() => ("AUDIT", "an attempt was seen, and NOT DENIED"),
            (label, None) => (label, "an attempt from inside was denied"),
        };
        let [workload, profile] = [&self.workload, &self.profile].map(|it| printable(it));
        writeln!(out, "{label:8} {workload} ({profile}): {outcome}")?;
        for gap in &self.gaps {
            let name = |it: &Process| format!("{} {}", printable(&it.comm), it.pid);
            let mut names: Vec<_> = gap.processes.iter().take(NAMED).map(name).collect();
            if gap.processes.len() > NAMED {
                names.push(format!("{} more", gap.processes.len() - NAMED));
            }
            let who =
                if names.is_empty() { String::new() } else { format!(" ({})", names.join(", ")) };
            writeln!(out, "  gap:   {}{who}", printable(&gap.detail))?;
            writeln!(out, "  help:  {}", gap.fix)?;
        }
        Ok(())
    }
}

impl Report {
    fn count(&self, test: impl Fn(&Entry) -> bool) -> usize {
        self.workloads.iter().filter(|it| test(it)).count()
    }

    fn gaps(&self) -> usize {
        self.workloads.iter().map(|it| it.gaps.len()).sum()
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        self.workloads.iter().try_for_each(|it| it.print(out))?;
        for cgroup in &self.other_layouts {
            writeln!(out, "UNPROVEN {} keeps the programs of another release", printable(cgroup))?;
        }
        for unmatched in &self.unmatched {
            writeln!(out, "UNMATCHED {unmatched}")?;
        }
        for problem in &self.problems {
            writeln!(out, "PROBLEM  {}", printable(problem))?;
        }
        if !self.problems.is_empty() {
            writeln!(out, "  help:  run `enforcer apply`, or start the daemon")?;
        }
        let [proven, skipped, failed] =
            ["proven", "skipped", "failed"].map(|proof| self.count(|it| it.proof == proof));
        let (gaps, plural) = (self.gaps(), if self.gaps() == 1 { "" } else { "s" });
        writeln!(out, "{proven} proven, {skipped} skipped, {failed} failed, {gaps} gap{plural}")?;
        // Last, so that it is what stays on the screen.
        if self.audit {
            let (audited, all) = (self.count(Entry::is_audit), self.workloads.len());
            writeln!(out, "AUDIT MODE: {audited} of {all} workloads are watched, NOT CONFINED")?;
        }
        Ok(())
    }
}
