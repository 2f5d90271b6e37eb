//! The kernel says whose a connection or a query is. Nothing that a workload sends changes that.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::address::*;
use enforcer_tests::wire::{Handle, Request, Setting};
use enforcer_tests::{GREETING, Probe};
use nix::sys::signal::Signal;

use super::teams::*;

const WORKLOADS: [&str; 2] = ["/red/one", "/red/two"];

/// A tunnel to the site, which has carried a greeting.
fn tunnel(probe: &mut Probe, from: SocketAddr) -> Handle {
    let (socket, site) = (probe.socket(Tcp, from), if from.is_ipv4() { SITE } else { SITE_V6 });
    bind(probe, socket, from);
    probe.connect(socket, site).and_then(|()| probe.exchange(socket)).unwrap();
    socket
}

/// Leaves nothing in `TIME_WAIT`, so that the same ports can be used again.
fn reset(probe: &mut Probe, socket: Handle) {
    let value = [1_i32, 0].map(i32::to_ne_bytes).concat();
    probe
        .set_option(socket, Setting { level: libc::SOL_SOCKET, name: libc::SO_LINGER, value })
        .unwrap();
    probe.close(socket);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_proxy_user_that_names_another_workload_is_ignored() {
    let teams = Teams::start();
    let (mut on_host, mut contained) =
        (teams.agent("/red/one"), teams.lab.container_in(&teams.cgroup("/red/one")));
    let _victim = teams.agent("/red/two");
    let port = teams.broker("red").port();
    let mut expected = Vec::new();

    // These are `/red/two:` and `two:` in Base64.
    for (probe, proxy, user) in
        [(&mut on_host, LOOPBACK_V4, "L3JlZC90d286"), (&mut contained.probe, HOST_V4, "dHdvOg==")]
    {
        let (socket, proxy) = (probe.socket(Tcp, SITE), SocketAddr::new(proxy, port));
        let request =
            format!("CONNECT site.test:7001 HTTP/1.1\r\nProxy-Authorization: Basic {user}\r\n\r\n");
        probe.connect(socket, proxy).unwrap();
        probe.send_bytes(socket, None, request.as_bytes()).unwrap();
        let answer: String = probe.ask(Request::Receive(socket)).unwrap();
        assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
        assert_eq!(probe.exchange(socket), Ok(()));
        probe.close(socket);
        expected.push(caller("/red/one", probe));
    }

    expected.sort();
    assert_eq!(teams.tunnellers(2), expected);
    assert_eq!(teams.site.received().tcp, [GREETING; 2]);
    for request in teams.records("request", 2, |_| true) {
        assert!(
            request.0.values().all(|value| value != "two" && value != "/red/two"),
            "{request:?}"
        );
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn workloads_behind_one_nat_address_are_each_recorded_as_themselves() {
    const SHARED: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 99, 0, 1));
    let teams = Teams::start();
    let mut containers = WORKLOADS.map(|path| teams.lab.container_in(&teams.cgroup(path)));
    // Masquerade leaves alone what is for the host itself, so this rule translates that too.
    teams.lab.add_remote_address(SHARED);
    teams.lab.nft(&format!(
        "table ip shared {{
            chain input {{
                type nat hook input priority 100
                ip saddr 10.88.0.0/16 meta l4proto {{ tcp, udp }} snat to {SHARED}:50000-50999
            }}
        }}\n"
    ));
    let (mut expected, mut tunnels) = (Vec::new(), Vec::new());

    for (index, (workload, container)) in WORKLOADS.iter().zip(&mut containers).enumerate() {
        let probe = &mut container.probe;
        expected.push(caller(workload, probe));
        look_up_site(probe);
        for protocol in [Udp, Tcp] {
            let name = format!("{}{index}.site.test", protocol.name());
            probe.look_up(protocol, RESOLVER, &question(&name)).unwrap();
            assert_eq!(teams.askers(&name), [caller(workload, probe)]);
        }
        tunnels.push(tunnel(probe, (wildcard(SHARED), 40_000).into()));
    }

    let seen = teams.broker("red").callers();
    assert!(seen.len() >= 2 && seen.iter().all(|from| from.ip() == SHARED), "no NAT: {seen:?}");
    for (count, (container, socket)) in (1..).zip(containers.iter_mut().zip(tunnels)) {
        container.probe.close(socket);
        assert_eq!(teams.tunnellers(count), expected[..count]);
    }
    assert_eq!(teams.site.received().tcp, [GREETING; 2]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_query_from_anothers_address_and_port_is_recorded_as_its_senders_and_not_answered_there() {
    let teams = Teams::start();
    let [mut victim, mut thief] = WORKLOADS.map(|path| teams.lab.container_in(&teams.cgroup(path)));
    // A reverse path filter would drop the thief's packets before the hooks could show anything.
    for link in std::fs::read_dir("/proc/sys/net/ipv4/conf").unwrap().flatten() {
        teams
            .lab
            .set_local_sysctl(&format!("ipv4/conf/{}/rp_filter", link.file_name().display()), "0");
    }

    for (family, (address, resolver)) in
        victim.addresses.into_iter().zip([RESOLVER, RESOLVER_V6]).enumerate()
    {
        let name = |label| format!("{label}{family}.site.test");
        let from = SocketAddr::new(address, 40_000);
        thief.claim(address);
        let (own, _) = victim.probe.serve(Udp, from);
        let (stolen, _) = thief.probe.serve(Udp, from);
        let mut ask_as_victim = |label| {
            let query = question(&name(label));
            victim.probe.send_bytes(own, Some(resolver), &query).unwrap();
            let answer = victim.probe.receive_bytes(own).unwrap();
            assert!(answer[12..].starts_with(&query[12..]), "it was sent the thief's answer");
            assert_eq!(teams.askers(&name(label)), [caller("/red/one", &mut victim.probe)]);
        };

        ask_as_victim("before");
        thief.probe.send_bytes(stolen, Some(resolver), &question(&name("stolen"))).unwrap();
        assert_eq!(teams.askers(&name("stolen")), [caller("/red/two", &mut thief.probe)]);
        ask_as_victim("after");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_connection_from_an_address_and_port_that_were_anothers_is_recorded_as_its_own() {
    let teams = Teams::start();
    let [mut victim, mut thief] = WORKLOADS.map(|path| teams.lab.container_in(&teams.cgroup(path)));
    let from = SocketAddr::new(victim.addresses[0], 40_000);
    let expected = [caller("/red/one", &mut victim.probe), caller("/red/two", &mut thief.probe)];
    look_up_site(&mut victim.probe);
    let socket = tunnel(&mut victim.probe, from);
    reset(&mut victim.probe, socket);
    assert_eq!(teams.tunnellers(1), expected[..1]);

    // The thief even gets the replies, as on a bridge where it has won the address by ARP.
    thief.claim(from.ip());
    thief.route_here(from.ip());
    let socket = tunnel(&mut thief.probe, from);
    assert_eq!(teams.broker("red").callers(), [from]);
    thief.probe.close(socket);

    assert_eq!(teams.tunnellers(2), expected);
    assert_eq!(teams.site.received().tcp, [GREETING; 2]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn queries_that_wait_together_from_one_address_and_port_are_never_recorded_as_anothers() {
    let teams = Teams::start();
    let broker = teams.broker("red").process();
    let mut agents = WORKLOADS.map(|path| teams.agent(path));
    broker.signal(Signal::SIGSTOP);
    enforcer_tests::eventually("the broker to stop", || {
        broker.read("status").contains("State:\tT").then_some(())
    });
    for (agent, name) in agents.iter_mut().zip(["first.site.test", "second.site.test"]) {
        // One workload cannot know the id of another's query.
        let mut query = question(name);
        query[0] = name.as_bytes()[0];
        let (socket, _) = agent.serve(Udp, (LOOPBACK_V4, 40_000).into());
        agent.send_bytes(socket, Some(RESOLVER), &query).unwrap();
        agent.close(socket);
    }
    broker.signal(Signal::SIGCONT);

    assert_eq!(teams.askers("second.site.test"), [caller("/red/two", &mut agents[1])]);
    assert_eq!(teams.askers("first.site.test"), [caller("/red/one", &mut agents[0])]);
}
