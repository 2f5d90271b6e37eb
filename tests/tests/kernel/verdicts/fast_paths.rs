//! No cache or fast path lets through what `judge` would deny. Revoked flows are left unaborted
//! here, so that the backstop alone must stop them.

use std::net::SocketAddr;

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::address::*;
use enforcer_tests::wire::{Call, Setting};
use enforcer_tests::{EPERM, GREETING, Lab, Protocol};

use crate::support::fleet::{Fleet, allowing};
use crate::support::flows::{AGENTS, agents, allow, assert_alive, flow, policy};
use crate::support::scene::assert_silent;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn udp_does_not_reach_the_port_of_a_broker_of_any_class() {
    let lab = Lab::new();
    for broker in [lab.local(LOOPBACK_V4), lab.remote(PRIVATE_V4), lab.remote(PUBLIC_V4)] {
        let to = broker.address();
        let mut agent = lab.run().broker(to).start();
        for to in [to, mapped(to)] {
            assert_eq!(agent.reach(Udp, to), Err(EPERM));
            assert_eq!(agent.reach_unconnected(to), Err(EPERM));
        }
        assert_eq!(agent.reach(Tcp, to), Ok(()));
        let received = broker.received();
        assert_eq!((received.tcp.len(), received.udp.len()), (1, 0));
        let decisions = agent.finish().about(Udp, to);
        assert!(decisions.len() == 4 && decisions.iter().all(|it| it.starts_with("deny")));
    }
}

/// Covers one cgroup at each of these depths, and takes the rule from each in turn.
fn assert_each_can_revoke(depths: &[usize]) {
    let fleet = Fleet::new();
    let path = |depth: usize| "/d".repeat(depth);
    let policy = |strict: Option<usize>| {
        let profile = |&depth: &usize| {
            let keys = if strict == Some(depth) { String::new() } else { allowing(&[&fleet.site]) };
            fleet.profile(&format!("p{depth}"), &path(depth), &keys)
        };
        "version = 1\n".to_owned() + &depths.iter().map(profile).collect::<String>()
    };
    let mut agent = fleet.agent(&path(depths[depths.len() - 1]));
    for &strict in depths {
        fleet.lab.apply(&policy(None));
        let [tcp, udp] = Protocol::BOTH.map(|it| flow(&mut agent, it, fleet.site.address()));
        let before = fleet.site.received();
        fleet.lab.apply_without_aborting(&policy(Some(strict)));
        for _ in 0..3 {
            assert_eq!(agent.send(udp, Call::SendTo, None), Err(EPERM), "{strict} of {depths:?}");
            assert_eq!(agent.send(tcp, Call::SendTo, None), Ok(()));
        }
        assert_eq!(agent.reach(Tcp, fleet.broker.address()), Ok(()));
        assert_eq!(fleet.site.received(), before, "{strict} of {depths:?}");
        // This aborts them, so that TCP does not send its data once the rule is back.
        fleet.lab.apply(&policy(Some(strict)));
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_revoked_flow_stops_however_far_apart_two_covered_cgroups_are() {
    [[1, 5], [2, 3], [3, 19]].iter().for_each(|depths| assert_each_can_revoke(depths));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_revoked_flow_stops_under_more_covered_cgroups_than_a_socket_has_caches() {
    assert_each_can_revoke(&[1, 2, 3, 4, 5]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_revoked_flow_stops_though_it_was_rewritten_to_a_broker() {
    for by_hook in [false, true] {
        let lab = Lab::new();
        let broker = lab.remote(PRIVATE_V4);
        let [by_rule, as_broker] = [1, 2].map(|port| SocketAddr::new(PRIVATE_V4, port));
        let _hooks = [by_rule, as_broker].map(|service| match by_hook {
            true => Some(lab.redirect(service, broker.address())),
            false => {
                crate::support::nat::dnat(&lab, service, broker.address());
                None
            }
        });
        let mut agent = lab.probe_in(&agents(&lab));
        let brokers = |more: &str| format!("brokers = [\"{}\"{more}]\n", broker.address());
        lab.apply(&policy(&(brokers(&format!(", \"{as_broker}\"")) + &allow(&[by_rule]))));
        let going = [by_rule, as_broker].map(|to| flow(&mut agent, Tcp, to));
        let staying = flow(&mut agent, Tcp, broker.address());

        lab.apply_without_aborting(&policy(&brokers("")));
        going.into_iter().for_each(|socket| agent.send(socket, Call::SendTo, None).unwrap());
        assert_alive(&mut agent, &[staying]);
        assert_eq!(broker.received().tcp, [GREETING, GREETING, &GREETING.repeat(2)]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_corked_datagram_does_not_outlive_its_rule() {
    let lab = Lab::new();
    let [kept, removed] = [PUBLIC_V4, OTHER_PUBLIC_V4].map(|address| lab.remote(address));
    let [to_kept, to_removed] = [&kept, &removed].map(|listener| listener.address());
    let cork = |on: bool| Setting::integer(libc::IPPROTO_UDP, libc::UDP_CORK, on.into());
    let mut agent = lab.probe_in(&agents(&lab));
    lab.apply(&policy(&allow(&[to_kept, to_removed])));
    // What it is first connected to, and what the datagram is addressed to.
    let ways =
        [(Some(to_removed), None), (None, Some(to_removed)), (Some(to_kept), Some(to_removed))];
    let sockets = ways.map(|(peer, address)| {
        let socket = agent.socket(Udp, to_kept);
        peer.inspect(|&peer| agent.connect(socket, peer).unwrap());
        agent.set_option(socket, cork(true)).unwrap();
        assert_eq!(agent.send(socket, Call::SendTo, address), Ok(()));
        assert_eq!(agent.connect(socket, to_kept), Ok(()));
        socket
    });

    lab.apply(&policy(&allow(&[to_kept])));
    sockets.into_iter().for_each(|socket| agent.set_option(socket, cork(false)).unwrap());
    assert_silent(&removed);
    assert_alive(&mut agent, &sockets);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_udp_socket_that_moves_on_behind_nat_loses_no_datagram() {
    let lab = Lab::new();
    let backend = lab.remote(PUBLIC_V4);
    lab.add_remote_address(PRIVATE_V4);
    let services = [1, 2].map(|port| SocketAddr::new(PRIVATE_V4, port));
    services.into_iter().for_each(|it| crate::support::nat::dnat(&lab, it, backend.address()));
    let mut agent = lab.probe_in(&agents(&lab));
    lab.apply(&policy(&allow(&services)));
    let [connected, unconnected] = services.map(|to| agent.socket(Udp, to));
    assert_eq!(agent.connect(connected, services[0]), Ok(()));
    assert_alive(&mut agent, &[connected]);
    assert_eq!(agent.send(unconnected, Call::SendTo, Some(services[0])), Ok(()));
    assert_eq!(agent.echo(unconnected), Ok(()));

    for socket in [connected, unconnected] {
        assert_eq!(agent.connect(socket, services[1]), Ok(()));
        assert_alive(&mut agent, &[socket]);
    }
    assert_eq!(backend.received().udp, [GREETING; 4]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_socket_that_changed_its_peer_while_the_hooks_were_away_is_judged_by_the_new_one() {
    for detached in [true, false] {
        let lab = Lab::new();
        let [allowed, denied] = [PUBLIC_V4, OTHER_PUBLIC_V4].map(|address| lab.remote(address));
        let (cgroup, policy) = (agents(&lab), policy(&allow(&[allowed.address()])));
        let mut agent = lab.probe_in(&cgroup);
        lab.apply(&policy);
        let [turned, faithful] = [(); 2].map(|()| flow(&mut agent, Udp, allowed.address()));
        match detached {
            true => drop(lab.call(&["detach", AGENTS]).succeeded()),
            false => lab.detach_link(&cgroup, "connect4"),
        }
        assert_eq!(agent.connect(turned, denied.address()), Ok(()));

        lab.apply_without_aborting(&policy);
        assert_eq!(agent.send(turned, Call::SendTo, None), Err(EPERM));
        assert_silent(&denied);
        assert_alive(&mut agent, &[faithful]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_connection_between_siblings_is_their_own_no_longer_once_they_are_workloads_apart() {
    let lab = Lab::new();
    let [mut one, mut other] = ["one", "other"].map(|it| lab.probe_in(&agents(&lab).child(it)));
    lab.apply(&policy("own_loopback = true"));
    let (listener, address) = other.serve(Tcp, (LOOPBACK_V4, 8000).into());
    let client = one.socket(Tcp, address);
    assert_eq!(one.connect(client, address), Ok(()));
    let server = other.accept(listener).unwrap();
    assert_eq!(one.send(client, Call::SendTo, None).and_then(|()| other.echo(server)), Ok(()));

    lab.apply(&policy("own_loopback = true\nworkloads = \"children\""));
    crate::support::flows::assert_aborted(&mut one, &[client]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_child_is_told_apart_and_quarantined_at_any_depth() {
    for depth in [3, 4, 5, 17, 300] {
        let fleet = Fleet::new();
        let anchor = "/d".repeat(depth);
        let [held, free] = ["held", "free"].map(|name| format!("{anchor}/{name}"));
        let mut agents = [&held, &format!("{held}/below"), &free].map(|path| fleet.agent(path));
        fleet.lab.apply(&fleet.selecting(&anchor, "workloads = \"children\""));
        fleet.lab.call(&["quarantine", &held]).succeeded();
        fleet.assert_cut_off(&mut agents[0]);
        fleet.assert_cut_off(&mut agents[1]);
        fleet.assert_confined(&mut agents[2]);
        assert_eq!(fleet.lab.status().workload(&free).allowed, 1, "at depth {depth}");
    }
}
