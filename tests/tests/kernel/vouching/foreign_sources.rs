//! A reply to a made-up source would carry a workload's bytes to an address that no rule allows.

use std::io::Read;
use std::net::{IpAddr, SocketAddr, UdpSocket};

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::address::*;
use enforcer_tests::wire::{Call, Handle, Request, Setting};
use enforcer_tests::{EPERM, Lab, Probe, Protocol, STEP_TIMEOUT};
use socket2::{Domain, Socket, Type};

use super::teams::*;

const FOREIGN: SocketAddr = SocketAddr::new(OTHER_PUBLIC_V6, 7001);
const CONTROL: &[u8] = b"the tap's own control";

/// Sees each IPv6 packet that reaches the lab's internet. A listener would miss one from `::1`, and
/// any SYN-ACK.
struct Tap(Socket);

impl Tap {
    fn new(lab: &Lab) -> Self {
        drop(lab.remote_at(FOREIGN));
        let ipv6 = i32::from((libc::ETH_P_IPV6 as u16).to_be());
        let socket =
            lab.on_internet(|| Socket::new(Domain::PACKET, Type::DGRAM, Some(ipv6.into())));
        let socket = socket.unwrap();
        socket.set_read_timeout(Some(STEP_TIMEOUT)).unwrap();
        Self(socket)
    }

    /// The protocol of each packet for the foreign address, up to a control that is sent now.
    fn seen(&mut self) -> Vec<u8> {
        UdpSocket::bind("[::]:0").unwrap().send_to(CONTROL, FOREIGN).unwrap();
        let packets = std::iter::repeat_with(|| {
            let mut packet = vec![0; 2048];
            let length = self.0.read(&mut packet).expect("the control to arrive");
            packet[..length].to_vec()
        });
        let is_for_it = |packet: &Vec<u8>| {
            IpAddr::from(*packet[24..].first_chunk::<16>().unwrap()) == FOREIGN.ip()
        };
        let packets = packets.filter(is_for_it).take_while(|packet| !packet.ends_with(CONTROL));
        packets.map(|packet| packet[6]).collect()
    }
}

fn free_to_bind(probe: &mut Probe, protocol: Protocol) -> Handle {
    let socket = non_blocking(probe, protocol, FOREIGN);
    probe.set_option(socket, Setting::integer(libc::IPPROTO_IP, libc::IP_FREEBIND, 1)).unwrap();
    socket
}

fn bound_to_foreign(probe: &mut Probe, protocol: Protocol) -> Handle {
    let socket = free_to_bind(probe, protocol);
    bind(probe, socket, SocketAddr::new(FOREIGN.ip(), 0));
    socket
}

/// Sends a query from the foreign address in each of three ways, and then one from its own.
fn no_answer_leaves(teams: &Teams, agent: &mut Probe) {
    let mut tap = Tap::new(&teams.lab);
    let names = ["unconnected.test", "connected.test", "control-message.test"];
    let socket = bound_to_foreign(agent, Udp);
    agent.send_bytes(socket, Some(RESOLVER_V6), &question(names[0])).unwrap();
    let socket = bound_to_foreign(agent, Udp);
    agent.connect(socket, RESOLVER_V6).unwrap();
    agent.send_bytes(socket, None, &question(names[1])).unwrap();

    let IpAddr::V6(source) = FOREIGN.ip() else { unreachable!() };
    let value = [&source.octets()[..], &[0; 4]].concat();
    let call =
        Call::SendMsg(Some(Setting { level: libc::IPPROTO_IPV6, name: libc::IPV6_PKTINFO, value }));
    let (socket, data) = (free_to_bind(agent, Udp), String::from_utf8(question(names[2])).unwrap());
    agent.ask::<()>(Request::Send { socket, call, to: Some(RESOLVER_V6), data }).unwrap();

    // Each query reached the broker, which records it and then answers.
    for name in names {
        assert_eq!(teams.askers(name), [caller("/red/one", agent)]);
    }
    look_up_site(agent);
    assert_eq!(tap.seen(), [0_u8; 0]);
}

/// Connects from the foreign address to each place that leads to the broker.
fn no_syn_ack_leaves(teams: &Teams, agent: &mut Probe, broker: IpAddr) {
    let mut tap = Tap::new(&teams.lab);
    look_up_site(agent);
    for to in [SITE_V6, RESOLVER_V6, SocketAddr::new(broker, teams.broker("red").port())] {
        let socket = bound_to_foreign(agent, Tcp);
        assert_eq!(agent.connect(socket, to), Err(EPERM), "{to}");
    }
    assert_eq!(agent.reach(Tcp, SITE_V6), Ok(()));
    assert_eq!(tap.seen(), [0_u8; 0]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_foreign_source_on_the_host_is_sent_no_answer_and_no_syn_ack() {
    let teams = Teams::start();
    let mut agent = teams.agent("/red/one");
    no_answer_leaves(&teams, &mut agent);
    no_syn_ack_leaves(&teams, &mut agent, LOOPBACK_V6);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_foreign_source_in_a_container_is_sent_no_answer_and_no_syn_ack() {
    let teams = Teams::start();
    let mut container = teams.lab.container_in(&teams.cgroup("/red/one"));
    no_answer_leaves(&teams, &mut container.probe);
    no_syn_ack_leaves(&teams, &mut container.probe, HOST_V6);
}
