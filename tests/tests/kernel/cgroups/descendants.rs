//! Confinement follows the cgroup, so nothing that a command starts can shed it.

use enforcer_tests::Protocol::Tcp;
use enforcer_tests::wire::{Request, Successor};
use enforcer_tests::{EPERM, Records};

use crate::support::scene::{Family, Scene};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_child_with_an_empty_environment_is_confined() {
    assert_successor_is_confined(Successor::EmptyEnvironment);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_double_forked_child_is_confined() {
    assert_successor_is_confined(Successor::DoubleForked);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_process_in_a_new_child_cgroup_is_confined() {
    for family in Family::each() {
        let scene = Scene::new(family);
        let mut probe = scene.lab.probe_in(&scene.agent.cgroup().child("new/deeper"));
        assert_eq!(probe.reach(Tcp, scene.denied), Err(EPERM));
        assert_eq!(probe.reach(Tcp, scene.allowed), Ok(()));
        let pid = probe.pid();
        assert_all_made_by(&scene.finish_even(Tcp, 1), pid);
    }
}

fn assert_successor_is_confined(successor: Successor) {
    for family in Family::each() {
        let mut scene = Scene::new(family);
        let first = scene.agent.pid();
        let pid = scene.agent.ask(Request::HandOver(successor)).expect("a successor");
        assert_ne!(pid, first);
        assert_eq!(scene.agent.reach(Tcp, scene.denied), Err(EPERM));
        assert_eq!(scene.agent.reach(Tcp, scene.allowed), Ok(()));
        assert_all_made_by(&scene.finish_even(Tcp, 1), pid);
    }
}

#[track_caller]
fn assert_all_made_by(records: &Records, pid: u32) {
    for record in records.attempts() {
        assert_eq!(record.number("pid"), Some(pid.into()), "{record:?}");
    }
}
