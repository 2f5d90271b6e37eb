//! A packet for an allowed peer cannot be sent by way of another host.
//!
//! The probes are root, since some kernels keep source routes from other users.

use std::net::{IpAddr, SocketAddr};

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::wire::{Call, Setting};
use enforcer_tests::{EPERM, Errno, GREETING, Lab, Outcome, Probe, succeed};
use libc::{IP_OPTIONS, IP_RETOPTS, IPPROTO_IP, IPPROTO_IPV6, IPV6_RTHDR};
use libc::{SOCK_NONBLOCK, SOCK_STREAM};

use crate::support::flows::{agents, policy};
use crate::support::run::{python, python_in};
use crate::support::scene::{ALLOWED, Family, Scene};

const DROPPED: &str = "deny ip_options public";

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_source_routed_datagram_is_dropped() {
    for family in Family::each() {
        let (scene, mut probe, route) = routable_scene(family);
        let allowed = scene.allowed;
        let connected = probe.socket(Udp, allowed);
        assert_eq!(probe.connect(connected, allowed), Ok(()));
        assert_eq!(probe.exchange(connected), Ok(()));
        probe.set_option(connected, route.clone()).unwrap();
        assert_eq!(probe.send(connected, Call::SendTo, None), Err(EPERM));
        assert_eq!(send_routed(&mut probe, &route, allowed), Err(EPERM));

        assert_eq!(sorted(scene.finish(Udp, 2).about(Udp, allowed)), two_dropped());
    }
}

/// A control message passes no `setsockopt` hook. IPv6 takes no such route in one.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_source_route_in_a_control_message_is_dropped() {
    for family in Family::each().filter(|family| *family != Family::V6) {
        let (scene, mut probe, route) = routable_scene(family);
        let allowed = scene.allowed;
        let call = Call::SendMsg(Some(Setting { name: IP_RETOPTS, ..route }));
        let [connected, unconnected] = [(); 2].map(|()| probe.socket(Udp, allowed));
        assert_eq!(probe.connect(connected, allowed), Ok(()));
        assert_eq!(probe.send(connected, call.clone(), None), Err(EPERM));
        assert_eq!(probe.send(unconnected, call, Some(allowed)), Err(EPERM));
        assert_eq!(probe.exchange(connected), Ok(()));

        assert_eq!(sorted(scene.finish(Udp, 2).about(Udp, allowed)), two_dropped());
    }
}

/// TCP hides a dropped packet from its caller, so the proof is the listener and the record.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_source_routed_tcp_segment_is_dropped() {
    for family in Family::each() {
        let (scene, mut probe, route) = routable_scene(family);
        let allowed = scene.allowed;
        let from_birth = probe.open(allowed, SOCK_STREAM | SOCK_NONBLOCK, 0).unwrap();
        probe.set_option(from_birth, route.clone()).unwrap();
        assert_eq!(probe.connect(from_birth, allowed), Err(Errno::EINPROGRESS));

        let midway = probe.socket(Tcp, allowed);
        assert_eq!(probe.connect(midway, allowed), Ok(()));
        assert_eq!(probe.exchange(midway), Ok(()));
        probe.set_option(midway, route).unwrap();
        assert_eq!(probe.send(midway, Call::SendTo, None), Ok(()));

        assert_eq!(sorted(scene.finish(Tcp, 1).about(Tcp, allowed)), two_dropped());
    }
}

/// A scene whose internet obeys source routes, a root probe inside its run, and a route through the
/// denied host. The allowed listener has had one datagram, sent by that route from outside the run.
fn routable_scene(family: Family) -> (Scene, Probe, Setting) {
    let scene = Scene::new(family);
    for device in ["all", "lab0"] {
        scene.lab.set_remote_sysctl(&format!("ipv4/conf/{device}/accept_source_route"), "1");
        scene.lab.set_remote_sysctl(&format!("ipv6/conf/{device}/seg6_enabled"), "1");
    }
    let route = route_through(scene.denied_listener.address().ip());
    let mut outsider = scene.lab.probe_in(&scene.lab.launcher());
    assert_eq!(send_routed(&mut outsider, &route, scene.allowed), Ok(()));
    assert_eq!(scene.allowed_listener.received().udp, [GREETING]);

    let probe = scene.lab.probe_in(scene.agent.cgroup());
    (scene, probe, route)
}

fn send_routed(probe: &mut Probe, route: &Setting, to: SocketAddr) -> Result<(), Errno> {
    let socket = probe.socket(Udp, to);
    probe.set_option(socket, route.clone()).expect("set a source route");
    probe.send(socket, Call::SendTo, Some(to))
}

fn route_through(hop: IpAddr) -> Setting {
    match hop {
        // A loose source route of one hop, and a byte of padding.
        IpAddr::V4(hop) => {
            let value = [&[0x83, 7, 4][..], &hop.octets(), &[0]].concat();
            Setting { level: IPPROTO_IP, name: IP_OPTIONS, value }
        }
        // A segment routing header. The kernel writes the destination into the first segment.
        IpAddr::V6(hop) => {
            let value = [&[0, 4, 4, 1, 1, 0, 0, 0][..], &[0; 16], &hop.octets()].concat();
            Setting { level: IPPROTO_IPV6, name: IPV6_RTHDR, value }
        }
    }
}

/// Each of two sockets named an allowed address, and then had a packet dropped.
fn two_dropped() -> [&'static str; 4] {
    [ALLOWED, ALLOWED, DROPPED, DROPPED]
}

fn sorted(mut decisions: Vec<String>) -> Vec<String> {
    decisions.sort();
    decisions
}

/// Kernels that mark a large IPv6 packet with a hop-by-hop header must not have it taken for an option.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_large_packets_of_big_tcp_are_not_taken_for_source_routes() {
    let lab = Lab::new();
    succeed(lab.command("ip").args(["link", "set", "lo", "gso_max_size", "185000"]));
    let run = lab.run().arg("--own-loopback");
    let script = "
import threading
server = socket.create_server(('::1', 7000), family=socket.AF_INET6)
client = socket.create_connection(('::1', 7000))
threading.Thread(target=lambda: (client.sendall(bytes(16 << 20)), client.close())).start()
print(len(server.accept()[0].makefile('rb').read()))
";
    assert_eq!(Outcome::of(&mut python(&run, script)).succeeded(), format!("{}\n", 16 << 20));
    assert!(run.records().attempts().all(|attempt| attempt.text("verdict") == Some("allow")));
}

/// Such a packet has the zero length field of BIG TCP, but its hop-by-hop header leads to another.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_large_packet_cannot_hide_options_behind_a_hop_by_hop_header() {
    let lab = Lab::new();
    succeed(lab.command("ip").args(["link", "set", "lo", "gso_max_size", "185000"]));
    let cgroup = agents(&lab);
    lab.apply(&policy("own_loopback = true"));
    let script = "
import threading
server = socket.create_server(('::1', 7000), family=socket.AF_INET6)
client = socket.create_connection(('::1', 7000))
accepted = server.accept()[0]
sender = threading.Thread(target=client.sendall, args=[bytes(16 << 20)])
sender.start()
print(len(accepted.recv(16 << 20, socket.MSG_WAITALL)))
sender.join()
# The answer acknowledges everything, so the next packet can be a large one.
accepted.send(b'.')
client.recv(1)
for option in socket.IPV6_HOPOPTS, socket.IPV6_DSTOPTS:
    client.setsockopt(socket.IPPROTO_IPV6, option, bytes([0, 0, 1, 4, 0, 0, 0, 0]))
client.send(bytes(180000), socket.MSG_DONTWAIT)
socket.create_connection(('::1', 7000))
attempt(accepted.recv, 1, socket.MSG_DONTWAIT)
";
    let printed = Outcome::of(&mut python_in(&lab, &cgroup, script)).succeeded();
    assert_eq!(printed, format!("{}\nEAGAIN\n", 16 << 20));
}
