//! Policy applies to the address that a process asks for, wherever the host then sends it.

use std::net::SocketAddr;

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::wire::Call;
use enforcer_tests::{EPERM, GREETING, Lab, Protocol};

use crate::support::nat::dnat;
use crate::support::scene::{Family, NOT_ALLOWED};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_broker_and_a_resolver_behind_dnat_are_reachable() {
    assert_reachable_through(dnat);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_broker_and_a_resolver_behind_a_parents_hook_are_reachable() {
    assert_reachable_through(|lab, from, to| lab.redirect(from, to));
}

/// `rewrite` sends one endpoint to another, for as long as what it returns is kept.
fn assert_reachable_through<T>(rewrite: impl Fn(&Lab, SocketAddr, SocketAddr) -> T) {
    for family in Family::each() {
        let lab = Lab::new();
        let backend = lab.remote(family.public());
        // The service address has a route, as it would in a cluster, but nothing listens there.
        lab.add_remote_address(family.private());
        let [broker, resolver] = [3128, 53].map(|port| SocketAddr::new(family.private(), port));
        let _rewrites = [broker, resolver].map(|service| rewrite(&lab, service, backend.address()));
        let mut agent = lab.run().broker(broker).resolver(resolver).start();

        for (protocol, service) in [(Tcp, broker), (Tcp, resolver), (Udp, resolver)] {
            let socket = agent.socket(protocol, family.write(service));
            assert_eq!(agent.connect(socket, family.write(service)), Ok(()), "{service}");
            assert_eq!(agent.exchange(socket), Ok(()), "{protocol:?} to {service}");
            assert_eq!(agent.exchange(socket), Ok(()), "{protocol:?} to {service}, again");
        }
        let [service, direct] = [resolver, backend.address()].map(|to| family.write(to));
        let unconnected = agent.socket(Udp, service);
        for _ in 0..2 {
            assert_eq!(agent.send(unconnected, Call::SendTo, Some(service)), Ok(()));
            assert_eq!(agent.echo(unconnected), Ok(()));
        }

        // The backend does not open to its own address, even for a socket that has reached it.
        assert_eq!(agent.send(unconnected, Call::SendTo, Some(direct)), Err(EPERM));
        for protocol in Protocol::BOTH {
            assert_eq!(agent.reach(protocol, direct), Err(EPERM));
        }
        let received = backend.received();
        assert_eq!(received.tcp, [GREETING.repeat(2), GREETING.repeat(2)]);
        assert_eq!(received.udp, [GREETING; 4]);

        let [as_broker, as_resolver] =
            ["broker", "resolver"].map(|role| format!("allow {role} {}", family.private_class()));
        let records = agent.finish();
        assert_eq!(records.about(Tcp, broker), [as_broker]);
        assert_eq!(records.about(Tcp, resolver), [as_resolver.as_str()]);
        assert_eq!(records.about(Udp, resolver), [as_resolver.as_str(); 3]);
        assert_eq!(records.about(Tcp, direct), [NOT_ALLOWED]);
        assert_eq!(records.about(Udp, direct), [NOT_ALLOWED; 2]);
    }
}
