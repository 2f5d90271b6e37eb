//! What the programs remember of a socket is kept only where it is needed, and trusted only while
//! it is true.

use std::net::{Ipv4Addr, SocketAddr};

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::address::*;
use enforcer_tests::dns::{RecordType, query};
use enforcer_tests::wire::{Call, Handle, Request, Setting};
use enforcer_tests::{EPERM, Errno, GREETING, Lab, Probe, succeed, tool};
use socket2::{Domain, Socket, Type};

use crate::support::flows::{AGENTS, agents, allow, assert_alive, flow, policy};
use crate::support::scene::assert_silent;

fn brokers(endpoints: &[SocketAddr]) -> String {
    format!("brokers = {:?}\n", endpoints.iter().map(SocketAddr::to_string).collect::<Vec<_>>())
}

/// Whether the one TCP socket with this peer has any.
fn has_storage(lab: &Lab, peer: SocketAddr) -> bool {
    let mut list = lab.command(tool("ss", "iproute2"));
    let memory = succeed(list.args(["--tcp", "--memory", "dst", &peer.to_string()]));
    assert!(memory.contains("skmem"), "{memory}");
    !memory.contains(",o0,")
}

fn drop_on_arrival(lab: &Lab, port: u16) {
    let chain =
        format!("chain input {{ type filter hook input priority 0; tcp dport {port} drop; }}");
    lab.nft(&format!("table ip hold {{\n{chain}\n}}\n"));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_connection_to_any_broker_takes_no_socket_storage() {
    let lab = Lab::new();
    let listeners = [lab.local(LOOPBACK_V4), lab.remote(PUBLIC_V6), lab.remote(PUBLIC_V4)];
    let [first, second, by_rule] = listeners.each_ref().map(|listener| listener.address());
    let mut agent = lab.probe_in(&agents(&lab));
    lab.apply(&policy(&(brokers(&[first, second]) + &allow(&[by_rule]))));
    let stored = [first, second, by_rule].map(|to| {
        flow(&mut agent, Tcp, to);
        has_storage(&lab, to)
    });
    assert_eq!(stored, [false, false, true]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_socket_that_tried_another_address_first_is_judged_by_the_broker_that_it_reached() {
    let lab = Lab::new();
    let (broker, closed) = (lab.remote(PRIVATE_V4), SocketAddr::new(PRIVATE_V4, 1));
    let mut agent = lab.probe_in(&agents(&lab));
    lab.apply(&policy(&(brokers(&[broker.address()]) + &allow(&[closed]))));
    let socket = agent.socket(Tcp, closed);
    assert_eq!(agent.connect(socket, closed), Err(Errno::ECONNREFUSED));
    assert_eq!(agent.connect(socket, broker.address()), Ok(()));
    assert_alive(&mut agent, &[socket]);

    lab.apply_without_aborting(&policy(&allow(&[closed])));
    assert_eq!(agent.send(socket, Call::SendTo, None), Ok(()));
    assert_eq!(broker.received().tcp, [GREETING]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_rewritten_broker_is_reachable_after_a_repair() {
    let lab = Lab::new();
    let (backend, service) = (lab.remote(PUBLIC_V4), SocketAddr::new(PRIVATE_V4, 3128));
    let _hook = lab.redirect(service, backend.address());
    let (mut agent, policy) = (lab.probe_in(&agents(&lab)), policy(&brokers(&[service])));
    lab.apply(&policy);
    lab.detach_link(&agents(&lab), "connect4");
    lab.apply(&policy);
    assert_eq!(agent.reach(Tcp, service), Ok(()));
    assert_eq!(agent.reach(Tcp, backend.address()), Err(EPERM));
    assert_eq!(backend.received().tcp, [GREETING]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_shortcut_stands_for_nothing_but_a_call_to_its_broker() {
    let lab = Lab::new();
    // An empty shortcut is all zeros, and so is this address.
    let mut brokerless = lab.run().start();
    assert_eq!(brokerless.reach(Tcp, (Ipv4Addr::UNSPECIFIED, 0).into()), Err(EPERM));

    let (broker, server) = (SocketAddr::new(GATEWAY_V4, 3128), SocketAddr::new(HOST_V4, 8080));
    let mut agent = lab.run().broker(broker).start();
    let (listener, _) = agent.serve(Tcp, server);
    let caller = lab.on_internet(|| Socket::new(Domain::IPV4, Type::STREAM, None)).unwrap();
    caller.bind(&broker.into()).and_then(|()| caller.connect(&server.into())).unwrap();
    let accepted = agent.accept(listener).unwrap();
    assert_eq!(agent.send(accepted, Call::SendTo, None), Ok(()));
    assert_eq!(agent.finish().about(Tcp, broker), ["allow inbound private"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_repeated_syn_does_not_reach_whoever_has_taken_the_workloads_own_port() {
    let lab = Lab::new();
    let mut agent = lab.probe_in(&agents(&lab));
    let daemon = lab.daemon(&policy("own_loopback = true"));
    let (listener, address) = agent.serve(Tcp, (LOOPBACK_V4, 8000).into());
    drop_on_arrival(&lab, address.port());
    let caller = agent.open(address, libc::SOCK_STREAM | libc::SOCK_NONBLOCK, 0).unwrap();
    assert_eq!(agent.connect(caller, address), Err(Errno::EINPROGRESS));

    agent.close(listener);
    let successor = lab.local_at(address);
    lab.nft("delete table ip hold\n");
    let is_denied = |decision: &String| decision == "deny prohibited_class loopback";
    daemon.await_records("the SYN's denial", |it| it.about(Tcp, address).iter().any(is_denied));
    assert_silent(&successor);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_rewrite_from_one_broker_to_another_is_noticed_at_the_first_packet() {
    let lab = Lab::new();
    let [asked, reached] = [1, 2].map(|port| SocketAddr::new(LOOPBACK_V4, port));
    let _hook = lab.redirect(asked, reached);
    let mut agent = lab.probe_in(&agents(&lab));
    lab.apply(&policy(&brokers(&[asked, reached])));
    drop_on_arrival(&lab, reached.port());
    let caller = agent.open(asked, libc::SOCK_STREAM | libc::SOCK_NONBLOCK, 0).unwrap();
    assert_eq!(agent.connect(caller, asked), Err(Errno::EINPROGRESS));
    assert!(has_storage(&lab, reached));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_former_peers_verdict_does_not_cover_a_datagram_that_no_hook_saw() {
    let lab = Lab::new();
    let [allowed, denied] = [PUBLIC_V4, OTHER_PUBLIC_V4].map(|address| lab.remote(address));
    let mut agent = lab.probe_in(&agents(&lab));
    lab.apply(&policy(&allow(&[allowed.address()])));
    let socket = flow(&mut agent, Udp, allowed.address());
    assert_eq!(agent.ask(Request::Disconnect(socket)), Ok(()));
    lab.detach_link(&agents(&lab), "sendmsg4");

    assert_eq!(agent.send(socket, Call::SendTo, Some(denied.address())), Err(EPERM));
    assert_eq!(agent.send(socket, Call::SendTo, Some(allowed.address())), Ok(()));
    assert_silent(&denied);
    assert_eq!(allowed.received().udp, [GREETING; 2]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_dns_socket_that_is_older_than_the_attach_is_audited() {
    let lab = Lab::new();
    let resolver = lab.remote(PRIVATE_V4);
    let mut agent = lab.probe_in(&agents(&lab));
    let socket = flow(&mut agent, Udp, resolver.address());
    let daemon = lab.daemon(&policy(&format!("resolvers = [\"{}\"]", resolver.address())));
    assert_eq!(agent.send_bytes(socket, None, &query(1, "site.test", RecordType::A)), Ok(()));
    // It is echoed, and so answered by nobody.
    assert!(agent.receive_bytes(socket).is_ok());
    let records = daemon.stop();
    assert_eq!(records.of_type("dns").next().and_then(|it| it.text("name")), Some("site.test"));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_tcp_segment_with_a_hop_by_hop_header_is_dropped() {
    let lab = Lab::new();
    let site = lab.remote(PUBLIC_V6);
    let mut agent = lab.probe_in(&agents(&lab));
    lab.apply(&policy(&allow(&[site.address()])));
    let socket = flow(&mut agent, Tcp, site.address());
    // Nothing but padding.
    let value = vec![0, 0, 1, 4, 0, 0, 0, 0];
    let option = Setting { level: libc::IPPROTO_IPV6, name: libc::IPV6_HOPOPTS, value };
    assert_eq!(agent.set_option(socket, option), Ok(()));
    assert_eq!(agent.send(socket, Call::SendTo, None), Ok(()));
    assert_eq!(site.received().tcp, [GREETING]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_raw_socket_that_is_older_than_the_attach_is_stopped_for_its_type() {
    let lab = Lab::new();
    let site = lab.remote(PUBLIC_V4);
    let mut agent = lab.probe_in(&agents(&lab));
    let raw = agent.open(site.address(), libc::SOCK_RAW, libc::IPPROTO_ICMP).unwrap();
    let daemon = lab.daemon(&policy("allow = [{ to = \"public\" }]"));
    assert_eq!(agent.send(raw, Call::SendTo, Some(site.address())), Err(EPERM));
    assert_eq!(agent.reach(Udp, site.address()), Ok(()));
    assert_eq!(daemon.stop().decisions(), ["deny socket_type", "allow allow_rule public"]);
}

/// A UDP socket that has spent the kernel's allowance for its options, so that nothing can be
/// stored on it. The groups are joined on loopback.
fn without_room(lab: &Lab, agent: &mut Probe, like: SocketAddr) -> Handle {
    const MOST: u32 = 100_000;
    lab.set_local_sysctl("ipv4/igmp_max_memberships", &MOST.to_string());
    let socket = agent.socket(Udp, like);
    let join = |group: u32| {
        let value = [(0xef01_0000 + group).to_be_bytes(), [127, 0, 0, 1]].concat();
        let option = Setting { level: libc::IPPROTO_IP, name: libc::IP_ADD_MEMBERSHIP, value };
        agent.set_option(socket, option).err()
    };
    assert_eq!((0..MOST).find_map(join), Some(Errno::ENOBUFS));
    socket
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_socket_with_no_room_for_storage_sends_only_in_audit_mode_and_never_in_quarantine() {
    let lab = Lab::new();
    let site = lab.remote(PUBLIC_V4);
    let mut agent = lab.probe_in(&agents(&lab));
    lab.apply(&policy(&allow(&[site.address()])));
    let socket = without_room(&lab, &mut agent, site.address());
    assert_eq!(agent.connect(socket, site.address()), Ok(()));
    assert_eq!(agent.send(socket, Call::SendTo, None), Err(EPERM));

    lab.apply(&policy("mode = \"audit\""));
    assert_alive(&mut agent, &[socket]);
    lab.call_without_aborting(&["quarantine", AGENTS]);
    assert_eq!(agent.send(socket, Call::SendTo, None), Err(EPERM));
    assert_eq!(site.received().udp, [GREETING]);
}
