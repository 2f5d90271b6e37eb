//! Finds what changed between two rounds. Nothing here does I/O, so it is tested without root.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use linux::cgroup::Cgroup;
use linux::text::printable;
use loader::Step;
use records::PolicyEvent;

use super::reconciler::Round;
use super::workloads::Workload;

/// What has been reported already.
#[derive(Default)]
pub struct Tracker {
    workloads: BTreeMap<(u64, u64), Workload>,
    uncovered: BTreeSet<u64>,
    warnings: Vec<String>,
}

/// What a round brought that the one before it did not.
#[derive(Debug, Default, PartialEq)]
pub struct News {
    /// For standard error.
    pub warnings: Vec<String>,
    pub notices: Vec<String>,
    /// For the log.
    pub events: Vec<WorkloadEvent>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WorkloadEvent {
    pub event: PolicyEvent,
    pub cgroup: Cgroup,
    pub profile: Option<String>,
    pub message: Option<String>,
}

impl Tracker {
    /// Starts from workloads that are no news.
    pub fn new(known: &[Workload]) -> Self {
        Self { workloads: by_key(known), ..Self::default() }
    }

    /// `exists` says whether a cgroup is still there.
    pub fn compare(&mut self, round: &Round, exists: impl Fn(&Cgroup) -> bool) -> News {
        let mut news = News::default();
        self.compare_coverage(round, &mut news);
        self.compare_workloads(round, exists, &mut news);
        for event in &round.brokers.events {
            let (profile, message) = (event.profile.as_deref(), event.message.as_deref());
            news.notices.push(format!(
                "the broker of the profile {}: {}",
                profile.unwrap_or_default(),
                message.unwrap_or_default()
            ));
            news.events.push(event.clone());
        }
        news
    }

    fn compare_coverage(&mut self, round: &Round, news: &mut News) {
        let warnings =
            [&round.selection.warnings[..], &round.selection.faults, &round.brokers.faults]
                .concat();
        news.warnings.extend(warnings.iter().filter(|new| !self.warnings.contains(new)).cloned());
        self.warnings = warnings;
        for new in round.uncovered.iter().filter(|new| !self.uncovered.contains(&new.cgroup.id)) {
            news.notices.push(new.to_string());
            news.add_for_anchor(PolicyEvent::Uncovered, &new.cgroup, format!("{:#}", new.cause));
        }
        self.uncovered = round.uncovered.iter().map(|uncovered| uncovered.cgroup.id).collect();
        for step in &round.plan.steps {
            if let Step::Repair { cgroup, missing } = step
                && !missing.is_empty()
                && !self.uncovered.contains(&cgroup.id)
            {
                news.warnings.push(format!("links had gone, and it was necessary to {step}"));
                let message = format!("restored {}", missing.join(", "));
                news.add_for_anchor(PolicyEvent::Repaired, cgroup, message);
            }
        }
    }

    fn compare_workloads(
        &mut self,
        round: &Round,
        exists: impl Fn(&Cgroup) -> bool,
        news: &mut News,
    ) {
        let mut retired = BTreeSet::new();
        for step in &round.plan.steps {
            if let Step::Retire { cgroup, .. } = step
                && !round.anchors.contains(&cgroup.id)
            {
                let name = printable(&cgroup.label()).into_owned();
                news.notices.push(format!("{name} is now covered by the selected cgroup above it"));
                retired.insert(cgroup.id);
            }
        }
        let mut earlier = std::mem::replace(&mut self.workloads, by_key(&round.workloads));
        for workload in &round.workloads {
            let before = earlier.remove(&workload.key());
            if before.is_none() {
                news.add(PolicyEvent::WorkloadGained, workload);
            }
            match (before.is_some_and(|before| before.quarantined), workload.quarantined) {
                (false, true) => news.add(PolicyEvent::Quarantined, workload),
                (true, false) => news.add(PolicyEvent::Released, workload),
                _ => {}
            }
        }
        for gone in earlier.values() {
            let (exists, anchor) = (exists(&gone.cgroup), gone.anchor.id);
            let is_attached = round.anchors.contains(&anchor);
            // Some cgroups are listed only for as long as they are quarantined.
            if gone.quarantined
                && exists
                && is_attached
                && !round.holding_quarantine.contains(&anchor)
            {
                news.add(PolicyEvent::Released, gone);
            }
            let detached = exists && !is_attached && !retired.contains(&anchor);
            news.add(
                if detached { PolicyEvent::Detached } else { PolicyEvent::WorkloadLost },
                gone,
            );
        }
    }
}

impl News {
    /// How many cgroups had links restored.
    pub fn repairs(&self) -> u64 {
        self.count(PolicyEvent::Repaired)
    }

    pub fn count(&self, event: PolicyEvent) -> u64 {
        self.events.iter().filter(|news| news.event == event).count() as u64
    }

    fn add(&mut self, event: PolicyEvent, workload: &Workload) {
        let (cgroup, profile) = (workload.cgroup.clone(), Some(workload.profile.clone()));
        self.events.push(WorkloadEvent { event, cgroup, profile, message: None });
    }

    fn add_for_anchor(&mut self, event: PolicyEvent, cgroup: &Cgroup, message: String) {
        let (cgroup, message) = (cgroup.clone(), Some(message));
        self.events.push(WorkloadEvent { event, cgroup, profile: None, message });
    }
}

fn by_key(workloads: &[Workload]) -> BTreeMap<(u64, u64), Workload> {
    workloads.iter().map(|workload| (workload.key(), workload.clone())).collect()
}
