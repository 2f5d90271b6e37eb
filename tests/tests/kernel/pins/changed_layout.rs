//! A release with another layout of pins takes over with no gap, and drops nothing that it does not
//! replace.

use enforcer_tests::address::OTHER_PUBLIC_V4;
use enforcer_tests::scaled;

use crate::support::carried_over::{
    assert_all_is_carried_over, assert_nothing_left_behind_is_opened,
    assert_the_cluster_is_carried_over,
};
use crate::support::fleet::{Fleet, HOOKS, allowing};
use crate::support::traffic::under_probing;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn no_verdict_changes_while_a_new_layout_takes_over() {
    let fleet = Fleet::new();
    let (lab, allowed) = (&fleet.lab, fleet.lab.remote(OTHER_PUBLIC_V4));
    let policy = fleet.policy(&allowing(&[&allowed]));
    let mut agent = fleet.agent("/agents/a");
    lab.apply(&policy);

    under_probing(&fleet, &mut agent, &allowed, |traffic| {
        for round in 0..2 * scaled(5) {
            let aged = lab.age_layout();
            if round % 2 == 0 {
                lab.apply(&policy);
            } else {
                lab.daemon(&policy).stop();
            }
            assert!(!aged.exists());
            assert_eq!(fleet.cgroup("/agents/a").programs(), HOOKS);
            traffic.await_round();
        }
    });
    assert!(lab.status().healthy);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_quarantine_outlasts_a_change_of_layout() {
    let fleet = Fleet::new();
    let [mut held, mut free] = ["/agents/a", "/agents/b"].map(|path| fleet.agent(path));
    fleet.lab.apply(&fleet.policy(""));
    fleet.lab.call(&["quarantine", "/agents/a"]).succeeded();

    let aged = fleet.lab.age_layout();
    fleet.lab.apply(&fleet.policy(""));
    assert!(!aged.exists());
    fleet.assert_cut_off(&mut held);
    fleet.assert_confined(&mut free);

    fleet.lab.call(&["release", "/agents/a"]).succeeded();
    fleet.assert_confined(&mut held);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_unselected_cgroup_stays_on_the_old_layout_until_it_is_detached() {
    let fleet = Fleet::new();
    let [mut taken, mut left] = ["/agents/a", "/agents/b"].map(|path| fleet.agent(path));
    fleet.lab.apply(&fleet.policy(""));

    let aged = fleet.lab.age_layout();
    let keys = allowing(&[&fleet.site, &fleet.site_v6]);
    fleet.lab.apply(&fleet.selecting("/agents/a", &keys));
    fleet.assert_open(&mut taken);
    fleet.assert_confined(&mut left);
    let status = fleet.lab.call(&["status"]);
    assert!(status.stdout.contains("/agents/b keeps the programs"), "{status:#?}");

    fleet.lab.call(&["detach", "--all"]).succeeded();
    fleet.assert_open(&mut left);
    assert!(!aged.exists());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn unread_decisions_counters_and_accepted_connections_outlast_a_change_of_layout() {
    let fleet = Fleet::new();
    let lab = &fleet.lab;
    assert_all_is_carried_over(&fleet, || lab.enforcer(), || drop(lab.age_layout()));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_layout_that_covers_nothing_is_removed() {
    let fleet = Fleet::new();
    fleet.lab.apply(&fleet.policy(""));
    let aged = fleet.lab.age_layout();
    fleet.lab.apply(&fleet.policy(""));
    assert!(!aged.exists());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn services_and_the_clusters_ranges_outlast_a_change_of_layout() {
    let fleet = Fleet::new();
    let lab = &fleet.lab;
    assert_the_cluster_is_carried_over(&fleet, lab.enforcer(), || drop(lab.age_layout()));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn what_stays_on_the_old_layout_keeps_its_quarantines_and_can_be_given_more() {
    let fleet = Fleet::new();
    let lab = &fleet.lab;
    assert_nothing_left_behind_is_opened(&fleet, || lab.enforcer(), || drop(lab.age_layout()));
}
