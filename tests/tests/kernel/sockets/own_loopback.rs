//! `own_loopback` opens a workload's own servers to it, and nothing else on loopback.

use std::net::SocketAddr;

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::address::{LOOPBACK_V4, wildcard};
use enforcer_tests::wire::{Call, Request};
use enforcer_tests::{EPERM, Errno, GREETING, Lab, Protocol, eventually, succeed, tool};

use crate::support::flows::{agents, allow, flow, policy};
use crate::support::run::python;
use crate::support::scene::{Family, assert_decisions, assert_silent};

const OWN: &str = "allow own_loopback loopback";
const FOREIGN: &str = "deny prohibited_class loopback";

fn loopback(family: Family, port: u16) -> SocketAddr {
    family.write((family.loopback(), port).into())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_workload_reaches_its_own_tcp_server() {
    for family in Family::each() {
        let lab = Lab::new();
        let mut agent = lab.run().arg("--own-loopback").start();
        let everywhere = SocketAddr::new(wildcard(loopback(family, 0).ip()), 8001);
        for bound in [loopback(family, 8000), everywhere] {
            let (server, _) = agent.serve(Tcp, bound);
            let client = agent.socket(Tcp, bound);
            assert_eq!(agent.connect(client, loopback(family, bound.port())), Ok(()));
            let accepted = agent.accept(server).unwrap();
            for (from, to) in [(client, accepted), (accepted, client)] {
                assert_eq!(agent.send(from, Call::SendTo, None), Ok(()));
                assert_eq!(agent.echo(to), Ok(()));
            }
        }
        let records = agent.finish();
        assert_eq!(records.about(Tcp, loopback(family, 8000)), [OWN]);
        assert_eq!(records.about(Tcp, loopback(family, 8001)), [OWN]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_workload_talks_with_its_own_udp_server() {
    for family in Family::each() {
        let lab = Lab::new();
        let mut agent = lab.run().arg("--own-loopback").start();
        let (server, address) = agent.serve(Udp, loopback(family, 8000));
        // Neither client binds: each gets its port as a side effect.
        for connects in [true, false] {
            let client = agent.socket(Udp, address);
            if connects {
                assert_eq!(agent.connect(client, address), Ok(()));
            }
            assert_eq!(agent.send(client, Call::SendTo, (!connects).then_some(address)), Ok(()));
            assert_eq!(agent.echo(server), Ok(()));
            let from: SocketAddr = agent.ask(Request::Address(client)).unwrap();
            let back = loopback(family, from.port());
            assert_eq!(agent.send(server, Call::SendTo, Some(back)), Ok(()));
            assert_eq!(agent.echo(client), Ok(()));
        }
        assert_eq!(agent.finish().decisions(), [OWN; 4]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_hosts_server_is_denied() {
    for family in Family::each() {
        let lab = Lab::new();
        let (closed, open) = (lab.local(family.loopback()), lab.local(family.loopback()));
        let agent = lab.run().arg("--own-loopback").allow(open.address()).start();
        let cases = [(&closed, FOREIGN), (&open, "allow allow_rule loopback")];
        assert_decisions(agent, family, &cases);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_closed_port_is_denied() {
    for family in Family::each() {
        let lab = Lab::new();
        let closed = loopback(family, 8000);
        let mut agent = lab.run().arg("--own-loopback").start();
        assert_eq!(lab.probe_in(&lab.launcher()).reach(Tcp, closed), Err(Errno::ECONNREFUSED));
        for protocol in Protocol::BOTH {
            assert_eq!(agent.reach(protocol, closed), Err(EPERM));
        }
        assert_eq!(agent.finish().decisions(), [FOREIGN; 2]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn another_workloads_server_is_denied() {
    for family in Family::each() {
        let lab = Lab::new();
        let [mut owner, mut stranger] = [(); 2].map(|()| lab.run().arg("--own-loopback").start());
        let address = loopback(family, 8000);
        for protocol in Protocol::BOTH {
            owner.serve(protocol, address);
            assert_eq!(stranger.reach(protocol, address), Err(EPERM));
            let client = owner.socket(protocol, address);
            assert_eq!(owner.connect(client, address), Ok(()));
        }
        assert_eq!(stranger.finish().decisions(), [FOREIGN; 2]);
        assert_eq!(owner.finish().about(Tcp, address), [OWN]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_udp_port_that_passes_to_the_host_is_closed_again() {
    for family in Family::each() {
        let lab = Lab::new();
        let mut agent = lab.run().arg("--own-loopback").start();
        let (server, address) = agent.serve(Udp, loopback(family, 8000));
        let client = agent.socket(Udp, address);
        assert_eq!(agent.connect(client, address), Ok(()));
        assert_eq!(agent.send(client, Call::SendTo, None), Ok(()));
        assert_eq!(agent.ask(Request::Receive(server)), Ok(GREETING.to_owned()));

        agent.close(server);
        let successor = lab.local_at((family.loopback(), 8000).into());
        assert_eq!(agent.send(client, Call::SendTo, None), Err(EPERM));
        assert_silent(&successor);
        assert_eq!(agent.finish().about(Udp, address), [OWN, FOREIGN]);
    }
}

/// Binding marks the socket as the workload's, which says nothing about its peer.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_bound_sockets_connection_to_the_host_does_not_become_its_own() {
    let lab = Lab::new();
    let hosts = lab.local(LOOPBACK_V4);
    let mut agent = lab.probe_in(&agents(&lab));
    lab.apply(&policy(&format!("own_loopback = true\n{}", allow(&[hosts.address()]))));
    let unbound = flow(&mut agent, Tcp, hosts.address());
    let bound = agent.socket(Tcp, hosts.address());
    agent.ask::<SocketAddr>(Request::Bind(bound, (LOOPBACK_V4, 0).into())).unwrap();
    assert_eq!(agent.connect(bound, hosts.address()), Ok(()));
    assert_eq!(agent.exchange(bound), Ok(()));

    lab.apply_without_aborting(&policy("own_loopback = true"));
    for socket in [unbound, bound] {
        assert_eq!(agent.send(socket, Call::SendTo, None), Ok(()));
    }
    assert_eq!(hosts.received().tcp, [GREETING; 2]);
}

/// No socket is left to show whose the other end was.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_connection_that_its_own_server_has_closed_is_not_denied_after_a_reload() {
    let lab = Lab::new();
    let mut agent = lab.probe_in(&agents(&lab));
    let daemon = lab.daemon(&policy("own_loopback = true"));
    let (listener, address) = agent.serve(Tcp, (LOOPBACK_V4, 8000).into());
    let client = agent.socket(Tcp, address);
    assert_eq!(agent.connect(client, address), Ok(()));
    let accepted = agent.accept(listener).unwrap();
    assert_eq!(agent.send(client, Call::SendTo, None), Ok(()));
    assert_eq!(agent.ask(Request::Receive(accepted)), Ok(GREETING.to_owned()));
    [listener, accepted].into_iter().for_each(|socket| agent.close(socket));
    await_sockets(&lab, "fin-wait-2", 1);

    daemon.reload(&lab, &policy("own_loopback = true\ninbound = false"));
    agent.close(client);
    await_sockets(&lab, "last-ack", 0);
    assert_eq!(daemon.stop().about(Tcp, address), [OWN]);
}

fn await_sockets(lab: &Lab, state: &str, count: usize) {
    eventually(&format!("{count} sockets in {state}"), || {
        let mut list = lab.command(tool("ss", "iproute2"));
        let sockets = succeed(list.args(["--tcp", "--no-header", "state", state]));
        (sockets.lines().count() == count).then_some(())
    });
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_workloads_own_server_is_closed_by_default() {
    for family in Family::each() {
        let lab = Lab::new();
        let mut agent = lab.run().start();
        for protocol in Protocol::BOTH {
            let (_server, address) = agent.serve(protocol, loopback(family, 8000));
            assert_eq!(agent.reach(protocol, address), Err(EPERM));
        }
        assert_eq!(agent.finish().decisions(), [FOREIGN; 2]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_connected_socket_of_its_own_is_found_by_the_senders_address() {
    let lab = Lab::new();
    let run = lab.run().arg("--own-loopback");
    let script = "
def bound(address):
    made = socket.socket(type=socket.SOCK_DGRAM)
    made.bind(address)
    return made
receiver, sender = bound(('127.0.0.1', 7000)), bound(('127.0.0.2', 7001))
receiver.connect(sender.getsockname())
attempt(sender.sendto, b'hello', receiver.getsockname())
receiver.settimeout(5)
print(receiver.recv(9))
attempt(bound(('127.0.0.3', 7001)).sendto, b'hello', receiver.getsockname())
";
    let said = enforcer_tests::Outcome::of(&mut python(&run, script)).succeeded();
    assert_eq!(said, "ok\nb'hello'\nEPERM\n");
}
