//! A broker listens on every address of its host, and serves only its own profile.

use std::net::SocketAddr;

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::address::*;
use enforcer_tests::dns::NameServer;
use enforcer_tests::wire::Request;
use enforcer_tests::{EPERM, Errno, Probe, Protocol};

use super::teams::*;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_caller_outside_the_profile_gets_nothing_and_is_recorded_as_unvouched() {
    let teams = Teams::start();
    let (lab, port) = (&teams.lab, teams.broker("red").port());
    let (mut red, command) = (teams.agent("/red/one"), lab.command(lab.probe_path()));
    let strangers = [
        (lab.probe_in(&lab.launcher()), [LOOPBACK_V4, LOOPBACK_V6]),
        (teams.agent("/green"), [HOST_V4, LOOPBACK_V6]),
        (lab.on_internet(|| Probe::spawn(command)), [HOST_V4, HOST_V6]),
    ];
    // The strangers repeat a query for which the kernel has just vouched, byte for byte.
    let query = question("copied.site.test");
    red.look_up(Udp, RESOLVER, &query).unwrap();
    let asked_upstream = teams.resolver.queries();

    for (mut stranger, addresses) in strangers {
        for to in addresses.map(|address| SocketAddr::new(address, port)) {
            let [tcp, udp] = Protocol::BOTH.map(|it| non_blocking(&mut stranger, it, to));
            assert_eq!(stranger.connect(tcp, to), Err(Errno::EINPROGRESS));
            stranger
                .connect(udp, to)
                .and_then(|()| stranger.send_bytes(udp, None, &query))
                .unwrap();

            for (protocol, socket) in [(Tcp, tcp), (Udp, udp)] {
                let from = stranger.ask(Request::Address(socket)).unwrap();
                let record = &teams.records("connection", 1, |record| {
                    record.destination() == Some(from)
                        && record.text("protocol") == Some(protocol.name())
                })[0];
                let fields = ["profile", "verdict", "reason"].map(|field| record.text(field));
                assert_eq!(fields, ["red/broker", "deny", "unvouched"].map(Some));
            }
            // The broker answers a later query, so it would have answered the stranger's by now.
            red.look_up(Udp, RESOLVER, &question("refused.test")).unwrap();
            assert_eq!(stranger.connect(tcp, to), Err(Errno::EALREADY), "{to} answered");
            assert_eq!(stranger.receive_bytes(udp), Err(Errno::EAGAIN), "{to} answered");
            stranger.close(tcp);
        }
    }

    assert_eq!(teams.resolver.queries(), asked_upstream);
    teams.askers("refused.test");
    assert_eq!(teams.askers("copied.site.test"), [caller("/red/one", &mut red)]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_profiles_way_to_its_own_broker_opens_no_other() {
    let teams = Teams::start();
    let mut blue = teams.agent("/blue");
    for address in [LOOPBACK_V4, LOOPBACK_V6] {
        let [own, other] = ["blue", "red"].map(|it| (address, teams.broker(it).port()).into());
        for protocol in Protocol::BOTH {
            assert_eq!(blue.reach(protocol, other), Err(EPERM));
            let socket = blue.socket(protocol, own);
            assert_eq!(blue.connect(socket, own), Ok(()));
        }
    }
}
