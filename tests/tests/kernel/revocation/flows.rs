//! A flow that the policy no longer allows ends with an error, and no other flow is touched.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::address::*;
use enforcer_tests::wire::{Call, Handle, Request};
use enforcer_tests::{Errno, GREETING, Lab, Probe, Protocol, STEP_TIMEOUT};

use crate::support::flows::*;
use crate::support::scene::Family;

#[track_caller]
fn assert_reset(mut far_end: TcpStream) {
    far_end.set_read_timeout(Some(STEP_TIMEOUT)).expect("set a timeout");
    assert_eq!(far_end.read(&mut [0]).map_err(|it| it.kind()), Err(ErrorKind::ConnectionReset));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_flow_older_than_the_attach_ends_at_both_ends() {
    assert_only_denied_flows_end(|_, _| {});
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_flow_whose_rule_is_removed_ends_at_both_ends() {
    assert_only_denied_flows_end(|lab, everything| drop(lab.apply(everything)));
}

fn assert_only_denied_flows_end(before: impl Fn(&Lab, &str)) {
    for family in Family::each() {
        let lab = Lab::new();
        let [kept, removed] = [family.public(), family.other_public()].map(|it| lab.remote(it));
        let silent = lab
            .on_internet(|| TcpListener::bind((family.other_public(), 0)).expect("bind a socket"));
        let everything =
            [kept.address(), removed.address(), silent.local_addr().expect("a bound socket")];
        let [to_kept, to_removed, to_silent] = everything.map(|it| family.write(it));
        let mut agent = lab.probe_in(&agents(&lab).child("deep/down"));
        let mut outsider = lab.probe_in(&lab.launcher());
        before(&lab, &policy(&allow(&everything)));
        let (staying, going) = (flows(&mut agent, to_kept), flows(&mut agent, to_removed));
        let outside = flows(&mut outsider, to_removed);
        let idle = agent.socket(Tcp, to_silent);
        agent.connect(idle, to_silent).expect("connect");
        let (far_end, _) = silent.accept().expect("accept a connection");

        lab.apply(&policy(&allow(&[kept.address()])));

        assert_aborted(&mut agent, &going);
        assert_aborted(&mut agent, &[idle]);
        assert_reset(far_end);
        for socket in going {
            assert!(agent.send(socket, Call::SendTo, None).is_err());
        }
        let received = removed.received();
        assert_eq!([received.tcp, received.udp], [[GREETING; 2]; 2]);
        assert_alive(&mut agent, &staying);
        assert_alive(&mut outsider, &outside);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_flow_behind_dnat_is_judged_by_the_address_asked_for() {
    assert_judged_as_asked(crate::support::nat::dnat);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_flow_behind_a_parents_hook_is_judged_by_the_address_asked_for() {
    assert_judged_as_asked(|lab, from, to| lab.redirect(from, to));
}

/// Four services share a backend that no rule opens. One broker and one rule are then removed.
fn assert_judged_as_asked<T>(rewrite: impl Fn(&Lab, SocketAddr, SocketAddr) -> T) {
    for family in Family::each() {
        let lab = Lab::new();
        let backend = lab.remote(family.public());
        lab.add_remote_address(family.private());
        let services = [1, 2, 3, 4].map(|port| SocketAddr::new(family.private(), port));
        let _rewrites = services.map(|service| rewrite(&lab, service, backend.address()));
        let [broker, old_broker, site, old_site] = services;
        let mut agent = lab.probe_in(&agents(&lab));
        let rules = allow(&[site, old_site]);
        lab.apply(&policy(&format!("brokers = [\"{broker}\", \"{old_broker}\"]\n{rules}")));
        let [staying, going] = [(broker, site), (old_broker, old_site)].map(|(broker, site)| {
            [(Tcp, broker), (Tcp, site), (Udp, site)]
                .map(|(protocol, to)| flow(&mut agent, protocol, family.write(to)))
        });

        lab.apply(&policy(&format!("brokers = [\"{broker}\"]\n{}", allow(&[site]))));

        assert_aborted(&mut agent, &going);
        assert_alive(&mut agent, &staying);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_accepted_connection_lasts_as_long_as_inbound_and_its_listener_stays() {
    for family in Family::each() {
        let lab = Lab::new();
        let mut agent = lab.probe_in(&agents(&lab));
        let host = SocketAddr::new(family.pick(HOST_V4, HOST_V6), 8080);
        let (listener, _) = agent.serve(Tcp, family.write(host));
        let call = |agent: &mut Probe| {
            let client =
                lab.on_internet(|| TcpStream::connect_timeout(&host, STEP_TIMEOUT).unwrap());
            (client, agent.accept(listener).unwrap())
        };
        let (early_client, early) = call(&mut agent);
        lab.apply(&policy(""));
        // Nothing shows that the agent was not the one to call.
        assert_aborted(&mut agent, &[early]);
        assert_reset(early_client);

        let (mut client, accepted) = call(&mut agent);
        lab.apply(&policy("record = \"denied\""));
        client.write_all(GREETING.as_bytes()).unwrap();
        assert_alive(&mut agent, &[accepted]);
        client.read_exact(&mut [0; GREETING.len()]).unwrap();

        lab.apply(&policy("inbound = false"));
        assert_aborted(&mut agent, &[accepted]);
        assert_reset(client);
        lab.apply(&policy(""));
        call(&mut agent);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn own_loopback_keeps_the_workloads_own_connections_and_no_others() {
    for family in Family::each() {
        let lab = Lab::new();
        let hosts = lab.local(family.loopback());
        let mut agent = lab.probe_in(&agents(&lab));
        let own = family.write(SocketAddr::new(family.loopback(), 8080));
        let own_loopback = "own_loopback = true\ninbound = false\n";
        let pair = |agent: &mut Probe, listener| {
            let client = agent.socket(Tcp, own);
            agent.connect(client, own).unwrap();
            [client, agent.accept(listener).unwrap()]
        };
        // The first pair is opened by a rule, so no hook has yet found it to be the workload's own.
        lab.apply(&policy(&allow(&[hosts.address(), (family.loopback(), 8080).into()])));
        let [(listener, _), (receiver, _)] = Protocol::BOTH.map(|it| agent.serve(it, own));
        let to_host = flow(&mut agent, Tcp, family.write(hosts.address()));
        let first = pair(&mut agent, listener);
        lab.apply(&policy(own_loopback));
        assert_aborted(&mut agent, &[to_host]);
        let second = pair(&mut agent, listener);
        let sender = agent.socket(Udp, own);
        agent.connect(sender, own).unwrap();

        lab.apply(&policy(&format!("{own_loopback}record = \"denied\"")));
        let back = |[client, server]: [Handle; 2]| [server, client];
        for [from, to] in [first, back(first), second, back(second), [sender, receiver]] {
            assert_eq!(agent.send(from, Call::SendTo, None), Ok(()));
            assert_eq!(agent.echo(to), Ok(()));
        }

        lab.apply(&policy("inbound = false"));
        assert_aborted(&mut agent, &[sender]);
        for end in [first, second].concat() {
            let read = agent.ask::<String>(Request::Receive(end));
            assert!(matches!(read, Err(Errno::ECONNABORTED | Errno::ECONNRESET)), "{read:?}");
        }
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn audit_mode_aborts_nothing_unless_an_outer_anchor_denies() {
    let lab = Lab::new();
    let site = lab.remote(PUBLIC_V4);
    let mut agent = lab.probe_in(&agents(&lab).child("inner"));
    let sockets = flows(&mut agent, site.address());
    let inner = format!("[profiles.inner]\ncgroups = [\"{AGENTS}/inner\"]\nmode = \"audit\"");

    lab.apply(&policy(&format!("{}{inner}", allow(&[site.address()]))));
    assert_alive(&mut agent, &sockets);
    lab.apply(&policy(&inner));
    assert_aborted(&mut agent, &sockets);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn quarantine_aborts_the_broker_flow_of_one_workload_in_either_mode() {
    for mode in ["enforce", "audit"] {
        let lab = Lab::new();
        let broker = lab.local(LOOPBACK_V4);
        let [mut one, mut other] = ["one", "other"].map(|it| lab.probe_in(&agents(&lab).child(it)));
        let keys = format!("brokers = [\"{}\"]\nmode = \"{mode}\"", broker.address());
        lab.apply(&policy(&format!("workloads = \"children\"\n{keys}")));
        let [going, staying] = [&mut one, &mut other].map(|it| flow(it, Tcp, broker.address()));

        lab.call(&["quarantine", &format!("{AGENTS}/one")]).succeeded();
        assert_aborted(&mut one, &[going]);
        assert_alive(&mut other, &[staying]);
        lab.call(&["quarantine", AGENTS]).succeeded();
        assert_aborted(&mut other, &[staying]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_second_connect_that_fails_does_not_vouch_for_the_old_peer() {
    for family in Family::each() {
        let lab = Lab::new();
        let old = lab.remote(family.public());
        // It is allowed, but the lab has no route there.
        let unreachable = SocketAddr::new(family.other_public(), 9);
        let mut agent = lab.probe_in(&agents(&lab));
        lab.apply(&policy(&allow(&[old.address(), unreachable])));
        let socket = flow(&mut agent, Udp, family.write(old.address()));
        assert_eq!(agent.connect(socket, family.write(unreachable)), Err(Errno::ENETUNREACH));

        lab.apply(&policy(&allow(&[unreachable])));

        assert_aborted(&mut agent, &[socket]);
        assert_eq!(agent.connect(socket, family.write(unreachable)), Err(Errno::ENETUNREACH));
        assert!(agent.send(socket, Call::SendTo, None).is_err());
        assert_eq!(old.received().udp, [GREETING]);
    }
}
