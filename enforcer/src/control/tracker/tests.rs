use anyhow::anyhow;
use bytemuck::Zeroable;
use enforcer_common::state::Binding;
use loader::Uncovered;
use records::PolicyEvent::{
    Detached, Quarantined, Released, Repaired, WorkloadGained, WorkloadLost,
};

use super::*;

fn cgroup(id: u64) -> Cgroup {
    Cgroup { name: format!("/{id}").into(), id, path: "/nowhere".into() }
}

fn workload(id: u64, anchor: u64, quarantined: bool) -> Workload {
    Workload {
        cgroup: cgroup(id),
        anchor: cgroup(anchor),
        binding: Binding::zeroed(),
        profile: "agent".into(),
        quarantined,
        retained: false,
        whole: true,
    }
}

fn round(anchors: &[u64], workloads: &[Workload]) -> Round {
    let (anchors, workloads) = (anchors.iter().copied().collect(), workloads.to_vec());
    Round { anchors, workloads, ..Round::default() }
}

fn events(news: News) -> Vec<(PolicyEvent, u64)> {
    news.events.iter().map(|news| (news.event, news.cgroup.id)).collect()
}

#[test]
fn a_workload_is_reported_once_when_it_comes_and_once_for_each_change_of_quarantine() {
    let mut tracker = Tracker::new(&[workload(1, 1, false)]);
    let mut see = |quarantined| {
        let round = round(&[1, 2], &[workload(1, 1, false), workload(2, 2, quarantined)]);
        events(tracker.compare(&round, |_| true))
    };
    assert_eq!(see(true), [(WorkloadGained, 2), (Quarantined, 2)]);
    assert_eq!(see(true), []);
    assert_eq!(see(false), [(Released, 2)]);
}

#[test]
fn a_workload_is_detached_only_if_its_cgroup_lives_on_with_no_cover() {
    let mut tracker = Tracker::new(&[1, 2, 3].map(|id| workload(id, id, false)));
    let mut round = round(&[9], &[]);
    round.plan.steps.push(Step::Retire { cgroup: cgroup(3), heir: 9 });
    let news = tracker.compare(&round, |cgroup| cgroup.id != 1);
    assert_eq!(news.notices, ["/3 is now covered by the selected cgroup above it"]);
    assert_eq!(events(news), [(WorkloadLost, 1), (Detached, 2), (WorkloadLost, 3)]);
}

#[test]
fn a_child_that_was_listed_only_for_its_quarantine_is_released_before_it_is_lost() {
    let compare = |exists| {
        let mut tracker = Tracker::new(&[workload(2, 1, true)]);
        events(tracker.compare(&round(&[1], &[]), |_| exists))
    };
    assert_eq!(compare(true), [(Released, 2), (WorkloadLost, 2)]);
    assert_eq!(compare(false), [(WorkloadLost, 2)]);
}

#[test]
fn a_repair_that_failed_is_reported_as_uncovered_and_only_once() {
    let mut round = round(&[1, 2], &[]);
    let repair = |id| Step::Repair { cgroup: cgroup(id), missing: vec!["egress"] };
    round.plan.steps = vec![repair(1), repair(2)];
    round.uncovered.push(Uncovered { cgroup: cgroup(2), cause: anyhow!("no room") });
    let mut tracker = Tracker::default();
    let first = tracker.compare(&round, |_| true);
    assert_eq!(first.repairs(), 1);
    assert_eq!(events(first), [(PolicyEvent::Uncovered, 2), (Repaired, 1)]);
    round.plan.steps.remove(0);
    assert_eq!(tracker.compare(&round, |_| true), News::default());
}

#[test]
fn a_warning_is_repeated_only_after_it_has_gone_away() {
    let mut tracker = Tracker::default();
    let mut see = |faults: &[&str]| {
        let mut round = Round::default();
        round.selection.faults = faults.iter().map(ToString::to_string).collect();
        tracker.compare(&round, |_| true).warnings
    };
    assert_eq!([see(&["a"]), see(&["a", "b"]), see(&["b"]), see(&["a"])].concat(), ["a", "b", "a"]);
}
