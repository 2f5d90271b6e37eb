//! Every way to open a TCP connection gets its verdict inside the call.

use enforcer_tests::Protocol::Tcp;
use enforcer_tests::wire::{Call, Request, Setting};
use enforcer_tests::{EPERM, Errno};
use libc::{IPPROTO_TCP, SOCK_NONBLOCK, SOCK_STREAM, TCP_FASTOPEN_CONNECT, TCP_FASTOPEN_NO_COOKIE};

use crate::support::scene::{ALLOWED, Family, NOT_ALLOWED, Scene};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn tcp_connect_fails_at_once() {
    for family in Family::each() {
        let mut scene = Scene::new(family);
        assert_eq!(scene.agent.reach(Tcp, scene.denied), Err(EPERM));
        assert_eq!(scene.agent.reach(Tcp, scene.allowed), Ok(()));
        scene.finish_even(Tcp, 1);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn non_blocking_connect_fails_in_the_call() {
    for family in Family::each() {
        let mut scene = Scene::new(family);
        let Scene { ref mut agent, allowed, denied, .. } = scene;
        let socket = agent.open(denied, SOCK_STREAM | SOCK_NONBLOCK, 0).unwrap();
        assert_eq!(agent.connect(socket, denied), Err(EPERM));
        assert_eq!(agent.connect(socket, allowed), Err(Errno::EINPROGRESS));
        agent.ask::<()>(Request::Block(socket)).unwrap();
        assert_eq!(agent.exchange(socket), Ok(()));
        scene.finish_even(Tcp, 1);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn fast_open_sends_no_data_to_a_denied_address() {
    for family in Family::each() {
        let mut scene = Scene::new(family);
        let Scene { ref mut agent, allowed, denied, .. } = scene;
        let [by_send, by_connect] = [(); 2].map(|()| {
            let socket = agent.socket(Tcp, denied);
            // With no cookie to wait for, the very first SYN carries the data.
            let no_cookie = Setting::integer(IPPROTO_TCP, TCP_FASTOPEN_NO_COOKIE, 1);
            agent.set_option(socket, no_cookie).unwrap();
            socket
        });

        assert_eq!(agent.send(by_send, Call::FastOpen, Some(denied)), Err(EPERM));
        assert_eq!(agent.send(by_send, Call::FastOpen, Some(allowed)), Ok(()));
        assert_eq!(agent.echo(by_send), Ok(()));

        let deferred = Setting::integer(IPPROTO_TCP, TCP_FASTOPEN_CONNECT, 1);
        agent.set_option(by_connect, deferred).unwrap();
        assert_eq!(agent.connect(by_connect, denied), Err(EPERM));
        assert_eq!(agent.connect(by_connect, allowed), Ok(()));
        assert_eq!(agent.exchange(by_connect), Ok(()));
        scene.finish_even(Tcp, 2);
    }
}

/// `run` refuses io_uring outright, so this probe joins the cgroup from outside.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn io_uring_connect_fails_without_a_seccomp_filter() {
    for family in Family::each() {
        let scene = Scene::new(family);
        let mut probe = scene.lab.probe_in(scene.agent.cgroup());
        let socket = probe.socket(Tcp, scene.denied);
        assert_eq!(probe.ask::<()>(Request::ConnectByRing(socket, scene.denied)), Err(EPERM));
        assert_eq!(probe.ask::<()>(Request::ConnectByRing(socket, scene.allowed)), Ok(()));
        assert_eq!(probe.exchange(socket), Ok(()));

        let (allowed, denied) = (scene.allowed, scene.denied);
        let records = scene.finish(Tcp, 1);
        assert_eq!(records.about(Tcp, denied), [NOT_ALLOWED]);
        // Some kernels call `connect` again to collect the result.
        let mut granted = records.about(Tcp, allowed);
        granted.dedup();
        assert_eq!(granted, [ALLOWED]);
    }
}
