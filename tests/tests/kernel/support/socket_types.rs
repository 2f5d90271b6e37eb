//! Assertions on sockets of protocols other than TCP and UDP.

use enforcer_tests::EPERM;
use enforcer_tests::Protocol::Udp;

use crate::support::scene::{ALLOWED, Family, Scene};

/// `protocols` are for IPv4 and for IPv6. The probe is root, which the kernel alone would oblige.
pub fn assert_refused(name: &str, kind: i32, protocols: [i32; 2]) {
    for (family, protocol) in [Family::V4, Family::V6].into_iter().zip(protocols) {
        let scene = Scene::new(family);
        scene.lab.set_local_sysctl("ipv4/ping_group_range", "0 0");
        require(&scene, name, kind, protocol);

        let mut probe = scene.lab.probe_in(scene.agent.cgroup());
        assert_eq!(probe.open(scene.allowed, kind, protocol), Err(EPERM), "{family:?} {protocol}");
        assert_eq!(probe.reach(Udp, scene.allowed), Ok(()));

        let records = scene.finish(Udp, 1);
        let mut decisions = records.decisions();
        decisions.sort();
        assert_eq!(decisions, [ALLOWED, "deny socket_type"]);
        let refusal = records.attempts().find(|record| record.text("verdict") == Some("deny"));
        assert_eq!(refusal.and_then(|record| record.text("address")), None);
    }
}

/// The control: outside the run, the kernel does make such a socket.
pub fn require(scene: &Scene, name: &str, kind: i32, protocol: i32) {
    let mut outsider = scene.lab.probe_in(&scene.lab.launcher());
    if let Err(errno) = outsider.open(scene.allowed, kind, protocol) {
        panic!("this kernel makes no {name} sockets, so the test cannot run: {errno}");
    }
}
