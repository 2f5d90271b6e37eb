//! `enforcer wait` passes once its own process is wholly covered, and needs nothing to find out.

use std::fs;
use std::process::Stdio;

use enforcer_tests::Protocol::Udp;
use enforcer_tests::{Fault, Outcome, tool};

use crate::support::fleet::{AUDIT, Fleet, HOOKS};
use crate::support::run::NOBODY;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn wait_needs_no_privilege_mount_network_or_daemon() {
    let fleet = Fleet::new();
    let lab = &fleet.lab;
    fleet.cgroup("/agents/a");
    lab.apply(&fleet.policy(""));
    let script = format!(
        "for place in /sys /run/lab/bpf /proc; do mount -t tmpfs none $place || exit 9; done
         exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups env -i {} wait --timeout 0",
        lab.enforcer_path()
    );
    let bare = |path| {
        let mut command = lab.command_in(&fleet.cgroup(path), tool("unshare", "util-linux"));
        Outcome::of(command.args(["--mount", "--net", "sh", "-c", &script]))
    };
    bare("/agents/a").succeeded();
    bare("/others").refused("not covered");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn wait_sends_no_packet_and_leaves_no_record() {
    let fleet = Fleet::new();
    let mut agent = fleet.agent("/agents/a");
    // With a route for the gate's address, an uncovered `wait` would be able to send.
    let ip = tool("ip", "iproute2");
    enforcer_tests::succeed(fleet.lab.command(ip).args(["route", "add", "0.0.0.0/8", "dev", "lo"]));
    fleet.lab.apply(&fleet.policy(AUDIT));

    let before = packets_sent();
    assert!(fleet.gate_is_open("/agents/a"));
    assert!(!fleet.gate_is_open("/others"));
    assert_eq!(packets_sent(), before);
    assert_eq!(agent.reach(Udp, fleet.site.address()), Ok(()));
    assert_eq!(packets_sent(), before + 1);

    assert_eq!(fleet.lab.launch().start().stop().decisions(), ["would_deny not_allowed public"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn wait_holds_until_the_cgroup_is_covered_and_fails_at_its_timeout() {
    let fleet = Fleet::new();
    let mut gate = fleet.gate("/agents/a");
    let mut patient = gate.args(["--timeout", "600"]).stderr(Stdio::null()).spawn().unwrap();
    Outcome::of(fleet.gate("/agents/a").args(["--timeout", "1"])).refused("not covered");
    assert!(patient.try_wait().unwrap().is_none());

    fleet.lab.apply(&fleet.policy(""));
    assert!(patient.wait().unwrap().success());
    fleet.assert_confined(&mut fleet.agent("/agents/a"));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_strict_wait_does_not_accept_audit_mode() {
    let fleet = Fleet::new();
    let mut agent = fleet.agent("/agents/a");
    let strict = || Outcome::of(fleet.gate("/agents/a").args(["--strict", "--timeout", "0"]));
    fleet.lab.apply(&fleet.policy(AUDIT));
    assert!(fleet.gate_is_open("/agents/a"));
    strict().refused("audit");
    fleet.assert_open(&mut agent);

    fleet.lab.apply(&fleet.policy(""));
    strict().succeeded();
    fleet.assert_confined(&mut agent);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn wait_does_not_pass_before_the_last_link_is_in_place() {
    let fleet = Fleet::new();
    let (lab, policy, path) = (&fleet.lab, fleet.policy(""), "/agents/a");
    let cgroup = fleet.cgroup(path);
    let reset = || lab.call(&["detach", path]).succeeded();
    lab.apply(&policy);
    reset();
    let mut links = lab.trace_apply(&policy);
    links.retain(|write| write.name == "BPF_LINK_CREATE");
    assert_eq!(links.len(), HOOKS);

    for (made, link) in links.iter().enumerate() {
        reset();
        assert_eq!(&lab.apply_with_fault(&policy, Fault::Kill, link).1, link);
        assert_eq!(cgroup.programs(), made);
        assert!(!fleet.gate_is_open(path), "with {made} links");
        lab.apply(&policy);
        assert!(fleet.gate_is_open(path));
    }
    fleet.assert_confined(&mut fleet.agent(path));
}

/// The IPv4 packets that the lab's host has sent, over loopback too.
fn packets_sent() -> u64 {
    let table = fs::read_to_string("/proc/thread-self/net/snmp").expect("read the counters");
    let mut rows = table.lines().map(str::split_whitespace);
    let mut columns = rows.next().expect("names").zip(rows.next().expect("values"));
    let sent = columns.find(|(name, _)| *name == "OutRequests");
    sent.and_then(|(_, count)| count.parse().ok()).expect("a count of packets")
}
