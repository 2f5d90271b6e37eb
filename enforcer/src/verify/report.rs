//! Proves every workload and lists its gaps. These types are the output of `verify --json`.

use std::collections::HashSet;

use anyhow::Result;
use linux::cgroup::Root;
use loader::StateDir;
use serde::Serialize;

use super::gap::{Gap, GapKind};
use super::proof::{Proof, prove};
use super::search::gaps;
use crate::control::discovery::Unmatched;
use crate::control::workloads::{self, Survey, Workload};

#[derive(Default, Serialize)]
pub struct Report {
    /// Whether the exit status is zero.
    pub passed: bool,
    /// Whether any workload is in audit mode.
    pub audit: bool,
    pub problems: Vec<String>,
    /// Such as a policy file that was refused. They do not change the exit status.
    pub warnings: Vec<String>,
    /// Patterns that match no cgroup now.
    pub unmatched: Vec<Unmatched>,
    /// Cgroups that only the programs of another release cover.
    pub other_layouts: Vec<String>,
    pub workloads: Vec<Entry>,
}

#[derive(Serialize)]
pub struct Entry {
    pub workload: String,
    pub profile: String,
    pub mode: &'static str,
    pub quarantined: bool,
    pub proof: &'static str,
    /// Whether the proof looked a made-up name up too, which takes host rules.
    pub name_failed: bool,
    /// Why it was skipped, or failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    pub gaps: Vec<Finding>,
}

#[derive(Serialize)]
pub struct Finding {
    pub kind: GapKind,
    pub detail: String,
    pub fix: &'static str,
    pub processes: Vec<Process>,
}

#[derive(Serialize)]
pub struct Process {
    pub pid: u32,
    pub comm: String,
}

impl Report {
    /// With `strict`, a gap, audit mode or learn mode fails too.
    pub fn make(dir: &StateDir, root: &Root, strict: bool) -> Result<Self> {
        let surveys = Survey::all(dir, root)?;
        let others = workloads::of_other_releases(dir, root)?;
        let mut report = Report::default();
        if surveys
            .iter()
            .all(|survey| survey.observed.policy.is_none() && survey.anchors().is_empty())
        {
            report.problems.push(match others.is_empty() {
                true => "no policy is applied, so nothing is enforced".into(),
                false => "no policy is applied by this release".into(),
            });
        }
        report.other_layouts = others.iter().map(|(_, cgroup)| cgroup.label()).collect();
        for survey in &surveys {
            let workloads = subjects(survey);
            let found = gaps(&survey.store, &workloads)?;
            for (workload, gaps) in workloads.into_iter().zip(found) {
                // What a broker could do with its uid, its seccomp filter refuses.
                let gaps = if workload.is_broker() { Vec::new() } else { gaps };
                let proof = prove(&survey.store, workload);
                report.workloads.push(Entry::new(workload, proof, gaps));
            }
            report.problems.extend(survey.problems.iter().cloned());
            report.warnings.extend(survey.warning());
            // A run takes a profile whatever that selects.
            if survey.store.dir().path() == dir.path() {
                report.unmatched.clone_from(&survey.unmatched);
            }
        }
        report.audit = report.count(Entry::is_audit) > 0;
        let sound =
            report.problems.is_empty() && report.count(|entry| entry.proof == "failed") == 0;
        report.passed = sound
            && !(strict
                && (report.count(|entry| entry.mode != "enforce") > 0 || report.gaps() > 0));

        Ok(report)
    }

    pub fn count(&self, test: impl Fn(&Entry) -> bool) -> usize {
        self.workloads.iter().filter(|entry| test(entry)).count()
    }

    pub fn gaps(&self) -> usize {
        self.workloads.iter().map(|entry| entry.gaps.len()).sum()
    }
}

/// The workloads, and each anchor that has none yet: its first child must be born confined.
fn subjects(survey: &Survey) -> Vec<&Workload> {
    let in_use: HashSet<_> = survey.workloads.iter().map(|workload| workload.anchor.id).collect();
    let empty = survey.anchors().iter().filter(|anchor| !in_use.contains(&anchor.anchor.id));
    survey.workloads.iter().chain(empty).collect()
}

impl Entry {
    fn new(workload: &Workload, proof: Proof, gaps: Vec<Gap>) -> Self {
        let name_failed = proof == Proof::Proven { name_failed: true };
        let (proof, cause) = match proof {
            Proof::Proven { .. } => ("proven", None),
            Proof::Skipped(cause) => ("skipped", Some(cause)),
            Proof::Failed(cause) | Proof::BrokerFailed(cause) => ("failed", Some(cause)),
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
            mode: workloads::mode(workload.binding),
            quarantined: workload.quarantined,
            proof,
            name_failed,
            cause,
            gaps: gaps.into_iter().map(finding).collect(),
        }
    }

    pub fn is_audit(&self) -> bool {
        self.mode == "audit"
    }
}
