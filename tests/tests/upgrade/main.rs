//! A live upgrade from the last release's real binary and pinned state. `cargo xtask upgrade` builds
//! that binary, and names it in `ENFORCER_TEST_LAST_RELEASE`.
#![cfg(test)]
#![expect(dead_code, reason = "these modules serve the kernel tests too")]

#[path = "../kernel/support"]
mod support {
    pub mod carried_over;
    pub mod fleet;
    pub mod scene;
    pub mod traffic;
}

use std::process::Command;

use enforcer_tests::address::OTHER_PUBLIC_V4;
use enforcer_tests::{Lab, Outcome, Probe};

use crate::support::fleet::{Fleet, HOOKS, allowing};
use crate::support::{carried_over, traffic};

fn last_release(lab: &Lab) -> Command {
    let binary = std::env::var_os("ENFORCER_TEST_LAST_RELEASE");
    lab.command(binary.expect("the last release's binary: run `cargo xtask upgrade`"))
}

#[test]
#[ignore = "needs root and the last release: run `cargo xtask upgrade`"]
fn unread_decisions_counters_quarantines_and_connections_outlast_the_upgrade() {
    let fleet = Fleet::new();
    let earlier = fleet.lab.state_dir().join("layout-1");
    let was_pinned = || assert!(earlier.exists());
    carried_over::assert_all_is_carried_over(&fleet, || last_release(&fleet.lab), was_pinned);
    assert!(!earlier.exists());
}

#[test]
#[ignore = "needs root and the last release: run `cargo xtask upgrade`"]
fn no_verdict_changes_while_the_releases_take_turns() {
    let fleet = Fleet::new();
    let (lab, allowed) = (&fleet.lab, fleet.lab.remote(OTHER_PUBLIC_V4));
    let policy = fleet.policy(&allowing(&[&allowed]));
    let mut agent = fleet.agent("/agents/a");
    lab.apply_through(last_release(lab), &policy).succeeded();

    traffic::under_probing(&fleet, &mut agent, &allowed, |traffic| {
        for round in 0..10 {
            let (command, layout, hooks) = match round % 2 {
                0 => (lab.enforcer(), "layout-3", HOOKS),
                _ => (last_release(lab), "layout-1", 9),
            };
            let daemon = lab.launch().through(command).start();
            assert!(lab.layout().ends_with(layout));
            assert_eq!(fleet.cgroup("/agents/a").programs(), hooks);
            traffic.await_round();
            if round % 4 < 2 { daemon.end() } else { drop(daemon.kill()) }
        }
    });
}

#[test]
#[ignore = "needs root and the last release: run `cargo xtask upgrade`"]
fn the_last_releases_gate_passes_and_its_state_can_be_detached() {
    let fleet = Fleet::new();
    let (lab, policy) = (&fleet.lab, fleet.policy(""));
    let mut agent = fleet.agent("/agents/a");
    lab.apply_through(last_release(lab), &policy).succeeded();
    assert!(fleet.gate_is_open("/agents/a"));
    lab.call(&["quarantine", "/agents/a"]).succeeded();
    fleet.assert_cut_off(&mut agent);
    lab.call(&["detach", "--all"]).succeeded();
    fleet.assert_open(&mut agent);

    lab.apply(&policy);
    let mut gate = lab.command_in(&fleet.cgroup("/agents/a"), last_release(lab).get_program());
    Outcome::of(gate.args(["wait", "--strict", "--timeout", "0"])).succeeded();
}

#[test]
#[ignore = "needs root and the last release: run `cargo xtask upgrade`"]
fn services_and_the_clusters_ranges_outlast_the_upgrade() {
    let fleet = Fleet::new();
    carried_over::assert_the_cluster_is_carried_over(&fleet, last_release(&fleet.lab), || ());
}

#[test]
#[ignore = "needs root and the last release: run `cargo xtask upgrade`"]
fn what_stays_on_the_last_releases_programs_keeps_its_quarantines_and_can_be_given_more() {
    let fleet = Fleet::new();
    carried_over::assert_nothing_left_behind_is_opened(&fleet, || last_release(&fleet.lab), || ());
}

#[test]
#[ignore = "needs root and the last release: run `cargo xtask upgrade`"]
fn a_run_of_the_last_release_is_shown_and_can_be_quarantined() {
    let fleet = Fleet::new();
    let (lab, mut command) = (&fleet.lab, last_release(&fleet.lab));
    let broker = fleet.broker.address().to_string();
    command.args(["run", "--quiet", "--broker", &broker, "--", lab.probe_path()]);
    let mut agent = Probe::spawn(command);
    assert!(lab.call(&["status"]).stdout.contains("/launcher/enforcer-run-"));
    let pid = agent.pid().to_string();
    lab.call(&["quarantine", "--pid", &pid]).succeeded();
    fleet.assert_cut_off(&mut agent);
    lab.call(&["release", "--pid", &pid]).succeeded();
    fleet.assert_confined(&mut agent);
}
