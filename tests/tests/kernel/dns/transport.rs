//! An answer is audited alike however it travels, and arrives as it was sent.

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr};

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::address::{PRIVATE_V4, PUBLIC_V4};
use enforcer_tests::dns::{NameServer, RecordType, Scripted, Zone, framed, query};
use enforcer_tests::{EPERM, Lab, Protocol, STEP_TIMEOUT};

use crate::support::dns::*;
use crate::support::nat::dnat;
use crate::support::scene::{Family, assert_silent};

/// Public addresses that fill about this many bytes of an answer. Nothing connects to them.
fn filling(server: Server, family: Family, bytes: u16) -> Vec<IpAddr> {
    let address = |it: u16| {
        family.pick([192, 175, 48, it as u8].into(), [0x2620, 0x4f, 0x8000, 0, 0, 0, 1, it].into())
    };
    // The scripted server's encoder compresses 120 names, and writes the rest in full.
    let extra = if server == Server::Scripted { NAME.len() as u16 } else { 0 };
    (0..(bytes + 119 * extra) / (family.pick(16, 28) + extra)).map(address).collect()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_flip_over_tcp_is_seen_as_over_udp() {
    for setting in Setting::each() {
        let mut scene = Scene::new(setting);
        let Scene { public, private, record, class, .. } = scene;
        scene.lab.use_resolver(scene.server.address().ip(), "options use-vc");
        scene.point(&[public]);
        assert_eq!(scene.dig(&format!("+tcp {NAME} {record}")), [public]);
        scene.visit_the_site();
        scene.point(&[private]);
        assert_eq!(scene.getent(NAME), [private]);
        scene.try_the_service();

        assert_eq!(scene.server.queries().len(), 3);
        let resolver = scene.server.address();
        let records = scene.finish();
        assert_eq!(records.about(Udp, resolver), [""; 0]);
        assert_eq!(lookups(&records).len(), 3);
        assert_eq!(alarms(&records), [format!("{NAME} flip {private} {class} {public}")]);
        assert_eq!(connects(&records), ["allow site.test", "deny site.test rebinding"]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_private_address_is_found_in_a_large_answer() {
    // Truncated and asked again over TCP, and then whole in one fragmented datagram.
    for (options, queries) in [("+noedns", 2), ("+bufsize=4096", 1)] {
        for setting in Setting::each() {
            let mut scene = Scene::new(setting);
            let Scene { private, record, class, .. } = scene;
            let mut all = filling(setting.1, scene.family, 3980);
            all.insert(all.len() / 2, private);
            scene.point(&all);
            assert_eq!(scene.dig(&format!("{options} {NAME} {record}")).len(), all.len());
            scene.try_the_service();

            assert_eq!(scene.server.queries(), vec![format!("{record} {NAME}"); queries]);
            let records = scene.finish();
            let (found, alarms) = (lookups(&records), alarms(&records));
            assert_eq!(found.len(), queries, "{found:?}");
            assert!(found[queries - 1].contains(&format!("{private}/{class}")), "{found:?}");
            let mixed = format!("{NAME} mixed {private} {class} ");
            assert!(matches!(&alarms[..], [it] if it.starts_with(&mixed)), "{alarms:?}");
            assert_eq!(connects(&records), ["deny site.test rebinding"]);
        }
    }
}

/// Each piece is read before the next is sent, so each is a segment of its own.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn pipelined_messages_are_read_wherever_the_stream_is_cut() {
    const SIZES: [usize; 4] = [1, 7, 40, 4096];
    for Setting(under, _, family) in Setting::scripted() {
        let (lab, resolver) = (Lab::new(), resolver(family));
        let (listener, _) = Scripted::sockets(&lab, resolver);
        let mut agent = Agent::start(&lab, under, &policy(resolver, ""));
        let socket = agent.socket(Tcp, resolver);
        assert_eq!(agent.connect(socket, resolver), Ok(()));
        let (mut stream, _) = listener.accept().unwrap();
        stream
            .set_read_timeout(Some(STEP_TIMEOUT))
            .and_then(|()| stream.set_nodelay(true))
            .unwrap();

        let mut expected = Vec::new();
        for size in SIZES {
            let names = ["one", "two", "three"].map(|it| format!("{it}.by{size}.test"));
            let queries = [0, 1, 2].map(|at| query(at as u16, &names[at], RecordType::A));
            let sent: Vec<_> = queries.iter().flat_map(|it| framed(it)).collect();
            for piece in sent.chunks(size) {
                assert_eq!(agent.send_bytes(socket, None, piece), Ok(()));
                let mut arrived = vec![0; piece.len()];
                stream.read_exact(&mut arrived).unwrap();
                assert_eq!(arrived, piece);
            }
            // A server may answer in any order.
            let answer = |at: usize| Zone::of(&names[at], &[PUBLIC_V4]).answer(&queries[at], Tcp);
            for piece in [2, 0, 1].map(|at| framed(&answer(at))).concat().chunks(size) {
                stream.write_all(piece).unwrap();
                assert_eq!(agent.receive_bytes(socket).as_deref(), Ok(piece));
            }
            expected
                .extend([2, 0, 1].map(|at| format!("{} A NOERROR {PUBLIC_V4}/public", names[at])));
        }
        agent.await_messages("answer", expected.len() as u64);
        agent.await_messages("malformed", 0);
        assert_eq!(lookups(&agent.finish()), expected);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn answers_arrive_byte_for_byte_as_they_were_sent() {
    for Setting(under, _, family) in Setting::scripted() {
        let lab = Lab::new();
        let mut server = Scripted::start(&lab, resolver(family));
        let mut agent = Agent::start(&lab, under, &policy(server.address(), ""));
        let mut arrived = Vec::new();
        for bytes in [0, 400, 1400, 7000, 30_000] {
            let all =
                [filling(Server::Scripted, Family::V6, bytes), vec![Family::V6.private()]].concat();
            server.publish(Zone::of(NAME, &all));
            for protocol in Protocol::BOTH {
                let asked = query(bytes, "SiTe.tEsT", RecordType::AAAA);
                arrived
                    .push((protocol, agent.look_up(protocol, server.address(), &asked).unwrap()));
            }
        }
        assert_eq!(arrived, server.answers());
        assert_eq!(lookups(&agent.finish()).len(), arrived.len());
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_resolver_on_another_port_is_audited() {
    assert_audited(|_, server| (server, ()));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_resolver_behind_dnat_is_known_by_the_address_asked_for() {
    assert_audited(|lab, server| {
        let service = service_for(lab, server);
        (service, dnat(lab, service, server))
    });
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_resolver_behind_a_parents_hook_is_known_by_the_address_asked_for() {
    assert_audited(|lab, server| {
        let service = service_for(lab, server);
        (service, lab.redirect_in(lab.cgroup_root(), service, server))
    });
}

/// An address that has a route, as a Service's would in a cluster, and where nothing listens.
fn service_for(lab: &Lab, server: SocketAddr) -> SocketAddr {
    let address = if server.is_ipv4() { Family::V4 } else { Family::V6 }.other_public();
    lab.add_remote_address(address);
    (address, 53).into()
}

/// `front` gives the endpoint at which to ask a server, and whatever keeps that working.
fn assert_audited<T>(front: impl Fn(&Lab, SocketAddr) -> (SocketAddr, T)) {
    for (family, under) in Family::each().zip([Under::Run, Under::Daemon, Under::Run]) {
        let lab = Lab::new();
        let service = lab.remote_at((PRIVATE_V4, PORT).into());
        let mut server = Scripted::start(&lab, (resolver(family).ip(), 5300).into());
        let (front, _kept) = front(&lab, server.address());
        let mut agent = Agent::start(&lab, under, &policy(front, ""));
        let (to, asked) = (family.write(front), query(1, NAME, RecordType::A));
        let mut arrived = Vec::new();
        for address in [PUBLIC_V4, PRIVATE_V4] {
            server.publish(Zone::of(NAME, &[address]));
            arrived.extend(Protocol::BOTH.map(|it| (it, agent.look_up(it, to, &asked).unwrap())));
            let unconnected = agent.socket(Udp, to);
            assert_eq!(agent.send_bytes(unconnected, Some(to), &asked), Ok(()));
            arrived.push((Udp, agent.receive_bytes(unconnected).unwrap()));
        }
        assert_eq!(agent.reach(Tcp, service.address()), Err(EPERM));

        assert_eq!(arrived, server.answers());
        assert_silent(&service);
        let records = agent.finish();
        let answers = ["192.175.48.77/public", "10.0.0.5/private"];
        let expected = answers.map(|it| vec![format!("{NAME} A NOERROR {it}"); 3]).concat();
        assert_eq!(lookups(&records), expected);
        let resolvers: Vec<_> =
            records.of_type("dns").filter_map(|it| it.text("resolver")).collect();
        assert_eq!(resolvers, vec![front.to_string(); 6]);
        assert_eq!(alarms(&records), ["site.test flip 10.0.0.5 private 192.175.48.77"]);
        assert_eq!(connects(&records), ["deny site.test rebinding"]);
    }
}
