//! A selector takes over what lies below it, and one that matches nothing is shown.

use enforcer_tests::Protocol::Tcp;

use crate::support::fleet::{Fleet, HOOKS, allowing};
use crate::support::flows::{assert_alive, flow};

const UNIT: &str = "/t/a.service";

fn slice(fleet: &Fleet) -> String {
    let sites = allowing(&[&fleet.site, &fleet.site_v6]);
    fleet.selecting("/t", &format!("workloads = \"children\"\n{sites}"))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_selected_parent_takes_over_from_a_cgroup_that_is_no_longer_selected() {
    let fleet = Fleet::new();
    let (lab, mut agent) = (&fleet.lab, fleet.agent(UNIT));
    let daemon = lab.daemon(&fleet.selecting(UNIT, ""));
    fleet.assert_confined(&mut agent);
    let lasting = flow(&mut agent, Tcp, fleet.broker.address());

    daemon.reload(lab, &slice(&fleet));
    fleet.assert_open(&mut agent);
    assert_alive(&mut agent, &[lasting]);
    assert_eq!([UNIT, "/t"].map(|path| fleet.cgroup(path).programs()), [0, HOOKS]);
    assert_eq!(lab.status().names(), [UNIT]);
    assert!(daemon.stderr().contains("is now covered by the selected cgroup above it"));
    let records = daemon.stop();
    let counts =
        ["workload_gained", "workload_lost", "detached"].map(|it| records.events(it).count());
    assert_eq!(counts, [2, 1, 0]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_take_over_waits_for_a_quarantine_below_it_to_end() {
    let fleet = Fleet::new();
    let (lab, job) = (&fleet.lab, format!("{UNIT}/job"));
    let mut agent = fleet.agent(&job);
    lab.apply(&fleet.selecting(UNIT, "workloads = \"children\""));
    lab.call(&["quarantine", &job]).succeeded();
    lab.apply(&slice(&fleet));
    fleet.assert_cut_off(&mut agent);

    lab.call(&["release", &job]).succeeded();
    lab.apply(&slice(&fleet));
    fleet.assert_open(&mut agent);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_cgroup_that_is_selected_beside_its_parent_can_be_detached_by_name() {
    let fleet = Fleet::new();
    let (lab, mut agent) = (&fleet.lab, fleet.agent(UNIT));
    lab.apply(&(slice(&fleet) + &fleet.profile("unit", UNIT, "")));
    fleet.assert_confined(&mut agent);
    lab.call(&["detach", UNIT]).succeeded();
    fleet.assert_open(&mut agent);
    assert_eq!(fleet.cgroup("/t").programs(), HOOKS);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_pattern_that_matches_nothing_is_shown_until_it_does() {
    const SERIES: &str = "enforcer_unmatched_selectors{profile=\"typo\"}";
    const WORDS: &str = "/agnets of the profile typo matches no cgroup";
    let fleet = Fleet::new();
    let lab = &fleet.lab;
    fleet.cgroup("/agents/a");
    let policy = fleet.policy("") + &fleet.profile("typo", "/agnets", "");
    assert!(lab.try_apply(&policy).stderr.contains(WORDS));
    let daemon = lab.launch().start();
    let shown = || ["status", "verify"].map(|it| lab.call(&[it]).succeeded().contains(WORDS));
    assert_eq!(shown(), [true; 2]);
    assert!(lab.call(&["status", "--json"]).succeeded().contains(r#""pattern": "/agnets""#));
    assert_eq!(daemon.metric(SERIES), 1);
    assert_eq!(daemon.metric(&SERIES.replace("typo", "agent")), 0);

    fleet.cgroup("/agnets");
    daemon.await_metric(SERIES, 0);
    assert_eq!(shown(), [false; 2]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_slip_in_a_nested_selector_does_not_hand_its_cgroup_to_the_wider_profile() {
    let fleet = Fleet::new();
    let (lab, mut agent) = (&fleet.lab, fleet.agent(UNIT));
    let policy = |pattern| slice(&fleet) + &fleet.profile("strict", pattern, "");
    let daemon = lab.daemon(&policy(UNIT));
    daemon.reload(lab, &policy("/t/b.service"));
    fleet.assert_confined(&mut agent);
    assert!(daemon.stderr().contains("/t/b.service of the profile strict matches no cgroup"));
    // It is a workload under each of the two, and is announced once as each.
    assert_eq!(daemon.stop().events("workload_gained").count(), 2);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_release_of_a_slice_is_recorded() {
    let fleet = Fleet::new();
    let _agent = fleet.agent(UNIT);
    let daemon = fleet.lab.daemon(&slice(&fleet));
    for (command, event) in [("quarantine", "quarantined"), ("release", "released")] {
        fleet.lab.call(&[command, "/t"]).succeeded();
        daemon.await_event(event, "/t");
    }
}
