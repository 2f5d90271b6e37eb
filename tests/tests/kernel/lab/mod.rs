//! The lab itself: it delivers when nothing enforces, leads nowhere else, and leaves nothing behind.

use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};

use enforcer_tests::address::*;
use enforcer_tests::{Errno, GREETING, Lab, Protocol};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_unconfined_probe_reaches_every_listener() {
    let lab = Lab::new();
    let remote = [PUBLIC_V4, PUBLIC_V6, PRIVATE_V4, PRIVATE_V6, LINK_LOCAL_V4];
    let local = [LOOPBACK_V4, LOOPBACK_V6, OTHER_PUBLIC_V4, OTHER_PUBLIC_V6];
    let mut probe = lab.probe_in(&lab.launcher());
    for listener in remote.map(|at| lab.remote(at)).iter().chain(&local.map(|at| lab.local(at))) {
        assert!(listener.received().is_empty());
        for protocol in Protocol::BOTH {
            assert_eq!(probe.reach(protocol, listener.address()), Ok(()));
            assert_eq!(probe.flood(protocol, listener.address(), 2), BTreeMap::from([(0, 2)]));
            assert_eq!(listener.received().over(protocol), [GREETING; 3]);
        }
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_address_without_a_listener_has_no_route() {
    let lab = Lab::new();
    let mut probe = lab.probe_in(&lab.launcher());
    for address in [PUBLIC_V4, PUBLIC_V6] {
        let to = (address, 9).into();
        let socket = probe.socket(Protocol::Udp, to);
        assert_eq!(probe.connect(socket, to), Err(Errno::ENETUNREACH));
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_panic_leaves_no_process_and_no_cgroup() {
    let mut left = None;
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        let lab = Lab::new();
        left = Some((lab.probe_in(&lab.cgroup_root().child("a/b")), lab.cgroup_root().clone()));
        panic::resume_unwind(Box::new("a failing test"));
    }));
    assert!(outcome.is_err());
    let (mut probe, cgroup) = left.expect("the lab to have started");
    assert!(!cgroup.path().exists());
    assert!(!probe.process().wait().expect("reap the probe").success());
}
