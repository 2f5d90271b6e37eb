//! An address is judged by where it leads, however it is written.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::address::*;
use enforcer_tests::wire::Call;
use enforcer_tests::{EPERM, GREETING, Lab, Protocol};

use crate::support::scene::{ALLOWED, Family, Scene, assert_decisions, assert_silent};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_mapped_address_has_the_class_of_its_ipv4_address() {
    let lab = Lab::new();
    let agent = lab.run().allow("public").start();
    let cases = [
        (&lab.remote(PRIVATE_V4), "deny prohibited_class private"),
        (&lab.remote(LINK_LOCAL_V4), "deny prohibited_class link_local"),
        (&lab.local(LOOPBACK_V4), "deny prohibited_class loopback"),
        (&lab.remote(PUBLIC_V4), ALLOWED),
    ];
    assert_decisions(agent, Family::Mapped, &cases);
}

/// An IPv6 UDP socket also takes a plain `sockaddr_in`.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_ipv4_address_on_an_ipv6_udp_socket_is_judged_as_ipv4() {
    let mut scene = Scene::new(Family::V4);
    let Scene { ref mut agent, allowed, denied, .. } = scene;
    let socket = agent.socket(Udp, mapped(denied));
    assert_eq!(agent.send(socket, Call::SendTo, Some(denied)), Err(EPERM));
    assert_eq!(agent.send(socket, Call::SendTo, Some(allowed)), Ok(()));
    assert_eq!(agent.echo(socket), Ok(()));
    assert_eq!(agent.connect(socket, denied), Err(EPERM));
    assert_eq!(agent.connect(socket, allowed), Ok(()));
    assert_eq!(agent.exchange(socket), Ok(()));
    scene.finish_even(Udp, 2);
}

/// The kernel would deliver these to loopback, which is open here.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_unspecified_address_is_denied() {
    for family in Family::each() {
        let lab = Lab::new();
        let server = lab.local(family.loopback());
        let any = SocketAddr::new(wildcard(family.loopback()), server.address().port());
        let (any, loopback) = (family.write(any), family.write(server.address()));
        let mut agent = lab.run().allow(server.address()).start();

        assert_eq!(agent.reach(Tcp, any), Err(EPERM));
        assert_eq!(agent.reach(Udp, any), Err(EPERM));
        assert_eq!(agent.reach_unconnected(any), Err(EPERM));
        // Nor may it pass for the blank address that a connected socket's own sends show.
        let connected = agent.socket(Udp, loopback);
        assert_eq!(agent.connect(connected, loopback), Ok(()));
        assert_eq!(agent.send(connected, Call::SendTo, Some(any)), Err(EPERM));
        assert_silent(&server);

        for protocol in Protocol::BOTH {
            assert_eq!(agent.reach(protocol, loopback), Ok(()));
            assert_eq!(server.received().over(protocol), [GREETING]);
        }
        let records = agent.finish();
        assert_eq!(records.about(Tcp, any), ["deny prohibited_class unspecified"]);
        assert_eq!(records.about(Udp, any), ["deny prohibited_class unspecified"; 3]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_nat64_address_is_judged_as_the_ipv4_address_inside() {
    for prefix in ["64:ff9b::", "2620:4f:8000:64::"] {
        let lab = Lab::new();
        let through = |v4: IpAddr| lab.remote(v6(&format!("{prefix}{v4}")));
        let policy = format!(
            r#"version = 1
               nat64_prefixes = ["2620:4f:8000:64::/96"]
               [profiles.p]
               allow = [{{ to = "public" }}]
               deny = ["{OTHER_PUBLIC_V4}", "{prefix}192.175.48.79"]"#
        );
        let cases = [
            (&through(PRIVATE_V4), "deny prohibited_class private"),
            (&through(LINK_LOCAL_V4), "deny prohibited_class link_local"),
            (&through(OTHER_PUBLIC_V4), "deny deny_rule public"),
            (&through([192, 175, 48, 79].into()), "deny deny_rule public"),
            (&through(PUBLIC_V4), ALLOWED),
        ];
        assert_decisions(lab.run().policy(&policy).start(), Family::V6, &cases);
    }
}

/// Both tunnel addresses carry the lab's public IPv4 address, which is itself allowed.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn teredo_and_6to4_are_denied() {
    let lab = Lab::new();
    let translation = "deny prohibited_class translation";
    let cases = [
        (&lab.remote(v6("2002:c0af:304d::1")), translation),
        (&lab.remote(v6("2001:0:c0af:304d::3f50:cfb2")), translation),
        (&lab.remote(v6("64:ff9b:1::192.175.48.77")), translation),
        (&lab.remote(PUBLIC_V6), ALLOWED),
    ];
    assert_decisions(lab.run().allow("public").allow("::/0").start(), Family::V6, &cases);
}

fn v6(text: &str) -> IpAddr {
    text.parse::<Ipv6Addr>().expect("an IPv6 address").into()
}
