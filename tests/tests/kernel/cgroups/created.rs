//! A cgroup below a covered one is confined from birth, and a selected one from when it appears.

use std::collections::BTreeSet;

use enforcer_tests::{Outcome, eventually, scaled};

use crate::support::fleet::{Fleet, HOOKS};
use crate::support::scene::{NOT_ALLOWED, assert_silent};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_first_act_of_1000_new_children_is_denied() {
    let fleet = Fleet::new();
    fleet.cgroup("/agents");
    let daemon = fleet.lab.daemon(&fleet.children(""));
    let first_act = |path: &str, protocol, to: std::net::SocketAddr| {
        let mut probe = fleet.lab.command_in(&fleet.cgroup(path), fleet.lab.probe_path());
        Outcome::of(probe.arg(protocol).arg(to.to_string())).stdout
    };

    let paths: Vec<_> = (0..scaled(1000)).map(|number| format!("/agents/{number}")).collect();
    for (number, path) in paths.iter().enumerate() {
        let (protocol, site) =
            (["tcp", "udp"][number % 2], [&fleet.site, &fleet.site_v6][number / 2 % 2]);
        assert_eq!(first_act(path, protocol, site.address()), "EPERM\n", "{path}");
    }
    assert_eq!(first_act("/agents/control", "tcp", fleet.broker.address()), "ok\n");
    assert_eq!(fleet.broker.received().tcp.len(), 1);
    assert_silent(&fleet.site);
    assert_silent(&fleet.site_v6);

    let records = daemon.stop();
    let denials = records.attempts().filter(|it| it.decision() == NOT_ALLOWED);
    let blamed: BTreeSet<_> = denials.filter_map(|it| it.text("workload")).collect();
    assert_eq!(blamed, paths.iter().map(String::as_str).collect());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_cgroup_that_is_absent_at_the_start_is_covered_when_it_appears() {
    for pattern in ["/machines/m1/agent", "/machines/*/agent", "/*/m*/a*"] {
        println!("{pattern}");
        let fleet = Fleet::new();
        let daemon = fleet.lab.daemon(&fleet.selecting(pattern, ""));
        daemon.await_health(200);
        assert!(fleet.lab.status().workloads.is_empty());

        let mut stranger = fleet.agent("/machines/m1/other");
        let mut agent = fleet.agent("/machines/m1/agent");
        let gained = daemon.await_event("workload_gained", "/machines/m1/agent");
        assert_eq!(gained.text("profile"), Some("agent"));
        fleet.assert_confined(&mut agent);
        fleet.assert_open(&mut stranger);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_recreated_cgroup_is_covered_again_and_leaves_no_stale_pin() {
    let fleet = Fleet::new();
    let (lab, path) = (&fleet.lab, "/agents/a");
    fleet.cgroup(path);
    let daemon = lab.daemon(&fleet.selecting(path, ""));

    let mut stale = Vec::new();
    for round in 0..6 {
        stale.push(lab.links(&fleet.cgroup(path)));
        // Every other time, its parent goes too.
        fleet.remove([path, "/agents"][round % 2]);
        let mut agent = fleet.gated_agent(path);
        fleet.assert_confined(&mut agent);
        agent.finish();
    }
    daemon.await_event("workload_lost", path);
    eventually("the stale pins to go", || stale.iter().all(|it| !it.exists()).then_some(()));
    assert_eq!(lab.status().names(), [path]);
    assert_eq!(fleet.cgroup(path).programs(), HOOKS);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn with_no_daemon_a_new_match_is_reported_until_the_next_apply() {
    let fleet = Fleet::new();
    fleet.lab.apply(&fleet.policy(""));
    let mut agent = fleet.agent("/agents/late");
    fleet.assert_open(&mut agent);
    let status = fleet.lab.status();
    assert!(!status.healthy && status.problems.concat().contains("/agents/late"), "{status:#?}");

    fleet.lab.apply(&fleet.policy(""));
    fleet.assert_confined(&mut agent);
    assert!(fleet.lab.status().healthy);
}
