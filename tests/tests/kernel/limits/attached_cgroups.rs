//! Past the limit of attached cgroups, everything that can speak says what is left open.

use enforcer_tests::eventually;

use crate::support::fleet::Fleet;

const LIMIT: usize = 4096;
const UNCOVERED: &str = "enforcer_uncovered_cgroups";

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_cgroup_past_the_limit_is_reported_and_covered_once_there_is_room() {
    let fleet = Fleet::new();
    let (lab, policy) = (&fleet.lab, fleet.policy("") + &fleet.profile("other", "/other", ""));
    for number in 0..LIMIT {
        fleet.cgroup(&format!("/agents/{number:04}"));
    }
    // It sorts last.
    let extra = "/agents/extra";
    let mut agent = fleet.agent(extra);

    lab.try_apply(&policy).refused(extra);
    fleet.assert_confined(&mut fleet.agent("/agents/4095"));
    fleet.assert_open(&mut agent);
    assert!(!fleet.gate_is_open(extra));
    let status = lab.status();
    assert!(!status.healthy && status.problems.concat().contains(extra), "{:?}", status.problems);
    assert_eq!(status.workloads.len(), LIMIT);

    let daemon = lab.launch().spawn();
    let record = daemon.await_event("uncovered", extra);
    assert!(record.text("message").is_some_and(|it| it.contains("4096")), "{record:?}");
    eventually("health to name it", || daemon.await_health(503).contains(extra).then_some(()));
    daemon.await_metric(UNCOVERED, 1);
    // The limit is each profile's own.
    fleet.assert_confined(&mut fleet.gated_agent("/other"));

    fleet.remove("/agents/0000");
    daemon.await_metric(UNCOVERED, 0);
    assert!(fleet.gate_is_open(extra));
    fleet.assert_confined(&mut agent);
}
