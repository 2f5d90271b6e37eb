//! A socket outlives the cgroup that made it, and is held to that cgroup's policy and quarantine.

use enforcer_tests::Protocol::Udp;
use enforcer_tests::wire::{Call, Handle};
use enforcer_tests::{EPERM, GREETING, Probe, eventually};
use nix::mount::{MsFlags, mount, umount};

use crate::support::fleet::{Fleet, allowing};

/// Makes an unconnected socket in `path`, and then removes that cgroup from under it.
fn orphan(fleet: &Fleet, path: &str, meanwhile: impl FnOnce()) -> (Probe, Handle) {
    let mut agent = fleet.agent(path);
    let socket = agent.socket(Udp, fleet.site.address());
    meanwhile();
    std::fs::write(fleet.cgroup("/elsewhere").path().join("cgroup.procs"), agent.pid().to_string())
        .unwrap();
    fleet.remove(path);
    (agent, socket)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_removed_rule_stops_the_sockets_of_a_removed_cgroup() {
    let fleet = Fleet::new();
    let (lab, site) = (&fleet.lab, Some(fleet.site.address()));
    let (mut agent, socket) = orphan(&fleet, "/agents/a", || drop(lab.apply(&fleet.lenient())));
    assert_eq!(agent.send(socket, Call::SendTo, site), Ok(()));
    lab.apply(&fleet.policy(""));
    assert_eq!(agent.send(socket, Call::SendTo, site), Err(EPERM));
    assert_eq!(fleet.site.received().udp, [GREETING]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_quarantine_of_a_removed_child_lasts_as_long_as_its_sockets() {
    let fleet = Fleet::new();
    let (lab, policy) = (&fleet.lab, fleet.children(&allowing(&[&fleet.site, &fleet.site_v6])));
    let (mut agent, socket) = orphan(&fleet, "/agents/a", || {
        lab.apply(&policy);
        lab.call(&["quarantine", "/agents/a"]).succeeded();
    });
    lab.apply(&policy);
    assert_eq!(agent.send(socket, Call::SendTo, Some(fleet.site.address())), Err(EPERM));
    assert!(fleet.site.received().is_empty());
    fleet.assert_open(&mut fleet.agent("/agents/b"));

    agent.finish();
    eventually("the quarantine to end", || {
        lab.apply(&policy);
        (lab.footprint().entries["quarantined"] == 0).then_some(())
    });
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_quarantine_outlasts_an_apply_that_cannot_see_its_cgroup() {
    let fleet = Fleet::new();
    let (lab, mut agent) = (&fleet.lab, fleet.agent("/top/agents/a"));
    let policy = fleet.selecting("/top/agents", "workloads = \"children\"");
    lab.apply(&policy);
    lab.call(&["quarantine", "/top/agents/a"]).succeeded();
    // The lab's mounts are its own.
    let top = fleet.cgroup("/top");
    mount(Some("tmpfs"), top.path(), Some("tmpfs"), MsFlags::empty(), None::<&str>).unwrap();
    let outcome = lab.try_apply(&policy);
    umount(top.path()).unwrap();
    outcome.succeeded();
    fleet.assert_cut_off(&mut agent);
}
