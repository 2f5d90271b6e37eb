//! Every way to send a datagram gets a verdict, and each gets a record.

use enforcer_tests::EPERM;
use enforcer_tests::Protocol::Udp;
use enforcer_tests::wire::{Call, Setting};
use libc::{IP_TOS, IP_TTL, IPPROTO_IP, IPPROTO_IPV6, IPV6_HOPLIMIT, IPV6_TCLASS};

use crate::support::scene::{ALLOWED, Family, NOT_ALLOWED, Scene};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn udp_connect_fails_at_once() {
    for family in Family::each() {
        let mut scene = Scene::new(family);
        assert_eq!(scene.agent.reach(Udp, scene.denied), Err(EPERM));
        assert_eq!(scene.agent.reach(Udp, scene.allowed), Ok(()));
        scene.finish_even(Udp, 1);
    }
}

/// One socket alternates, so that a verdict remembered from the last datagram would show.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn each_unconnected_send_is_judged_and_recorded() {
    for family in Family::each() {
        let mut scene = Scene::new(family);
        let Scene { ref mut agent, allowed, denied, .. } = scene;
        let socket = agent.socket(Udp, denied);
        for call in [Call::SendTo, Call::SendMsg(None), Call::SendMmsg] {
            assert_eq!(agent.send(socket, call.clone(), Some(allowed)), Ok(()), "{call:?}");
            assert_eq!(agent.send(socket, call.clone(), Some(denied)), Err(EPERM), "{call:?}");
        }
        // `sendmmsg` delivered both of its messages, but stopped at the first that was denied.
        assert_eq!(agent.send(socket, Call::SendMmsg, Some(denied)), Err(EPERM));
        scene.finish_even(Udp, 4);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_socket_connected_to_an_allowed_peer_reaches_no_other() {
    for family in Family::each() {
        let mut scene = Scene::new(family);
        let Scene { ref mut agent, allowed, denied, .. } = scene;
        let socket = agent.socket(Udp, denied);
        assert_eq!(agent.connect(socket, allowed), Ok(()));
        assert_eq!(agent.exchange(socket), Ok(()));
        assert_eq!(agent.send(socket, Call::SendTo, Some(denied)), Err(EPERM));
        assert_eq!(agent.connect(socket, denied), Err(EPERM));
        assert_eq!(agent.exchange(socket), Ok(()));

        let records = scene.finish(Udp, 2);
        assert_eq!(records.about(Udp, denied), [NOT_ALLOWED; 2]);
        assert_eq!(records.about(Udp, allowed), [ALLOWED]);
    }
}

/// QUIC stacks send like this. The kernel then shows the `sendmsg4` hook a blank address.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_control_message_does_not_stop_a_connected_socket() {
    for family in Family::each() {
        let mut scene = Scene::new(family);
        let Scene { ref mut agent, allowed, denied, .. } = scene;
        let socket = agent.socket(Udp, allowed);
        assert_eq!(agent.connect(socket, allowed), Ok(()));
        let level = family.pick(IPPROTO_IP, IPPROTO_IPV6);
        for name in family.pick([IP_TOS, IP_TTL], [IPV6_TCLASS, IPV6_HOPLIMIT]) {
            let call = Call::SendMsg(Some(Setting::integer(level, name, 32)));
            assert_eq!(agent.send(socket, call.clone(), None), Ok(()));
            assert_eq!(agent.echo(socket), Ok(()));
            assert_eq!(agent.send(socket, call, Some(denied)), Err(EPERM));
        }

        let records = scene.finish(Udp, 2);
        assert_eq!(records.about(Udp, allowed), [ALLOWED]);
        assert_eq!(records.about(Udp, denied), [NOT_ALLOWED; 2]);
        assert_eq!(records.attempts().count(), 3, "{records:?}");
    }
}
