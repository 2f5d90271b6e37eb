//! An apply that dies or fails at any write leaves one policy whole, and the next one cleans up.

use enforcer_tests::address::{OTHER_PUBLIC_V4, OTHER_PUBLIC_V6};
use enforcer_tests::{Fault, Write, eventually, hash, scaled};

use crate::support::fleet::{Fleet, HOOKS, allowing, reaches};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_kill_at_any_write_leaves_one_policy_whole() {
    change_policy_with(Fault::Kill);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_error_at_any_write_leaves_one_policy_whole() {
    change_policy_with(Fault::Error);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_first_apply_that_is_killed_while_it_loads_is_finished_by_the_next() {
    let fleet = Fleet::new();
    let (lab, policy) = (&fleet.lab, fleet.policy(""));
    let mut agent = fleet.agent("/agents/a");
    let reset = || lab.call(&["detach", "--all"]).succeeded();
    lab.apply(&policy);
    reset();
    let mut writes = lab.trace_apply(&policy);
    let clean = lab.footprint();
    // From the first link on, it is like any other apply.
    writes.truncate(writes.iter().rposition(|it| it.name == "BPF_MAP_UPDATE_BATCH").unwrap());
    writes.retain(|it| it.name == "BPF_OBJ_PIN");

    for write in sample(&writes) {
        reset();
        // The loader makes the maps in no fixed order, so a kill may land beside its pin.
        assert_eq!(lab.apply_with_fault(&policy, Fault::Kill, write).0.code, None);
        assert!(!fleet.gate_is_open("/agents/a"));
        lab.apply(&policy);
        assert_eq!(lab.footprint(), clean);
        fleet.assert_confined(&mut agent);
    }
}

/// The change takes every kind of step: it forgets an ended cgroup, learns a host address, loads
/// two tables, attaches to a new cgroup, switches three workloads, and drops the old tables.
fn change_policy_with(fault: Fault) {
    let fleet = Fleet::new();
    let (lab, before, after) = (&fleet.lab, &fleet.site, &fleet.lab.remote(OTHER_PUBLIC_V4));
    let policy = |site, third| {
        let keys = allowing(&[site]);
        let second = fleet.profile("second", "/second", &format!("{keys}\ndeny = [\"10.9.0.1\"]"));
        fleet.policy(&keys) + &second + &fleet.profile("third", third, &keys)
    };
    let (old, new) = (policy(before, "/absent"), policy(after, "/third"));
    let mut covered = ["/agents/a", "/agents/b", "/second"].map(|path| fleet.agent(path));
    let mut newcomer = fleet.agent("/third");

    let reset = || {
        lab.discard_events();
        lab.remove_local_address(OTHER_PUBLIC_V6);
        lab.call(&["detach", "/third"]).succeeded();
        fleet.cgroup("/agents/ended");
        lab.apply(&old);
        let anchors = lab.map_entries("ANCHORS");
        fleet.remove("/agents/ended");
        eventually("the cgroup to be freed", || {
            (lab.map_entries("ANCHORS") < anchors).then_some(())
        });
        lab.add_local_address(OTHER_PUBLIC_V6);
    };
    lab.add_local_address(OTHER_PUBLIC_V6);
    // The second time round, the state is what every later reset leaves.
    lab.apply(&new);
    reset();
    lab.apply(&new);
    reset();
    let writes = lab.trace_apply(&new);
    lab.apply(&new);
    let clean = lab.footprint();

    let mut outcomes = Vec::new();
    for write in sample(&writes) {
        reset();
        let (outcome, struck) = lab.apply_with_fault(&new, fault, write);
        assert_eq!(&struck, write);
        assert_eq!(outcome.code.is_none(), fault == Fault::Kill, "{outcome:#?}");

        let status = lab.status();
        let switched = status.policy == Some(hash(&new));
        assert!(switched || status.policy == Some(hash(&old)), "{status:#?}");
        for agent in &mut covered {
            assert_eq!((reaches(agent, before), reaches(agent, after)), (!switched, switched));
        }
        // A cgroup that is half attached is refused nothing that it may have, and is not trusted.
        assert!(reaches(&mut newcomer, after));
        let whole = fleet.gate_is_open("/third");
        assert!(!whole || fleet.cgroup("/third").programs() == HOOKS);
        assert!(!whole || !reaches(&mut newcomer, before));
        assert!(whole || !switched || !status.healthy, "{status:#?}");
        assert!(outcome.code != Some(0) || switched && whole, "{outcome:#?}");
        outcomes.push(switched);

        lab.discard_events();
        lab.apply(&new);
        assert_eq!(lab.footprint(), clean);
        for agent in covered.iter_mut().chain([&mut newcomer]) {
            assert_eq!((reaches(agent, before), reaches(agent, after)), (false, true));
        }
    }
    assert!(outcomes.contains(&false) && outcomes.contains(&true), "{outcomes:?}");
}

/// Every write, or an even spread of them that ends with the last if the counts are scaled down.
/// Each is printed, so that a failure shows which one it was.
fn sample(writes: &[Write]) -> impl Iterator<Item = &Write> {
    assert!(writes.len() > 20, "the trace has too few writes: {writes:?}");
    let stride = writes.len() / scaled(writes.len()).clamp(3, writes.len());
    println!("{} writes", writes.len());
    writes.iter().rev().step_by(stride).inspect(|write| println!("{write:?}"))
}
