//! Live flows of the agents below one cgroup, and the policies that allow or revoke them.

use std::net::SocketAddr;

use enforcer_tests::wire::{Handle, Request};
use enforcer_tests::{Cgroup, Errno, Lab, Probe, Protocol};

/// Below the launcher, so that [`Lab::redirect`] applies to it.
pub const AGENTS: &str = "/launcher/agents";

pub fn agents(lab: &Lab) -> Cgroup {
    lab.cgroup_root().child(AGENTS)
}

pub fn policy(keys: &str) -> String {
    format!("version = 1\n[profiles.p]\ncgroups = [\"{AGENTS}\"]\n{keys}\n")
}

pub fn allow(endpoints: &[SocketAddr]) -> String {
    let rule = |to: &SocketAddr| format!("{{ to = \"{}\", ports = [{}] }}", to.ip(), to.port());
    format!("allow = [{}]\n", endpoints.iter().map(rule).collect::<Vec<_>>().join(", "))
}

/// A connected socket that has carried a greeting there and back.
#[track_caller]
pub fn flow(probe: &mut Probe, protocol: Protocol, to: SocketAddr) -> Handle {
    let socket = probe.socket(protocol, to);
    assert_eq!(probe.connect(socket, to), Ok(()), "{protocol:?} to {to}");
    assert_eq!(probe.exchange(socket), Ok(()), "{protocol:?} to {to}");
    socket
}

pub fn flows(probe: &mut Probe, to: SocketAddr) -> [Handle; 2] {
    Protocol::BOTH.map(|protocol| flow(probe, protocol, to))
}

/// A read would wait for ever on a flow that is only stopped.
#[track_caller]
pub fn assert_aborted(probe: &mut Probe, sockets: &[Handle]) {
    for &socket in sockets {
        assert_eq!(probe.ask::<String>(Request::Receive(socket)), Err(Errno::ECONNABORTED));
    }
}

#[track_caller]
pub fn assert_alive(probe: &mut Probe, sockets: &[Handle]) {
    for &socket in sockets {
        assert_eq!(probe.exchange(socket), Ok(()), "{socket:?}");
    }
}
