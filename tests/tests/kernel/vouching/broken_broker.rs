//! A broker that has been taken over can write any grant, and make any call from its cgroup. The tests
//! do both in its place.

use std::net::SocketAddr;

use enforcer_common::broker::route;
use enforcer_common::{Destination, Facts, Reason, TCP};
use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::address::*;
use enforcer_tests::{EPERM, Errno, GREETING, Listener, Protocol, eventually};
use policy::{HostPolicy, Surroundings, reference};

use super::teams::*;

/// Listeners that no rule of `red` leads to: another port, and other classes on an allowed port.
fn closed_to_red(teams: &Teams) -> Vec<Listener> {
    let remote = [PRIVATE_V4, PRIVATE_V6, LINK_LOCAL_V4].map(|address| (address, SITE.port()));
    let remote = remote.into_iter().chain([(PUBLIC_V4, 7002), (PUBLIC_V6, 7002)]);
    let local = [LOOPBACK_V4, LOOPBACK_V6, HOST_V4].map(|address| (address, SITE.port()));
    let remote = remote.map(|at| teams.lab.remote_at(at.into()));
    remote.chain(local.map(|at| teams.lab.local_at(at.into()))).collect()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_forged_grant_leads_to_the_broker_and_nowhere_else() {
    let teams = Teams::start();
    let (broker, closed) = (teams.broker("red"), closed_to_red(&teams));
    let closed: Vec<_> = closed.iter().chain([&teams.blue_database]).collect();
    let (mut red, mut green) = (teams.agent("/red/one"), teams.agent("/green"));

    for to in closed.iter().map(|listener| listener.address()) {
        assert_eq!(red.reach(Tcp, to), Err(EPERM), "{to}");
        broker.forge_grant(to, "db.blue.test");
        // The broker accepts the connection, and then resets it.
        let outcome = red.reach(Tcp, to);
        assert!(matches!(outcome, Err(Errno::ECONNRESET | Errno::EPIPE)), "{to}: {outcome:?}");
        assert_eq!(red.reach(Udp, to), Err(EPERM), "{to}");
    }
    let refusals = || {
        let log = teams.daemon.records();
        let denied = log.of_type("request").filter(|it| it.text("verdict") == Some("deny"));
        denied.map(|record| record.number("count").unwrap_or(1)).sum::<u64>()
    };
    eventually("the broker to record each refusal", || {
        (refusals() == closed.len() as u64).then_some(())
    });
    // A grant is its own profile's alone.
    broker.forge_grant(SITE, "site.test");
    assert_eq!(green.reach(Tcp, SITE), Err(EPERM));
    assert_eq!(teams.agent("/blue").reach(Tcp, SITE), Err(EPERM));
    assert_eq!(red.reach(Tcp, SITE), Ok(()));

    assert_eq!(teams.site.received().tcp, [GREETING]);
    for listener in closed {
        assert!(listener.received().is_empty(), "{} was reached", listener.address());
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_forged_grant_under_an_allowed_name_leads_to_that_names_own_address() {
    let teams = Teams::start();
    let mut red = teams.agent("/red/one");
    // Port zero stands for every port.
    teams.broker("red").forge_grant(SocketAddr::new(BLUE_DATABASE.ip(), 0), "db.red.test");

    assert_eq!(red.reach(Tcp, BLUE_DATABASE), Ok(()));

    assert_eq!(teams.red_database.received().tcp, [GREETING]);
    assert!(teams.blue_database.received().is_empty());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_brokers_cgroup_reaches_only_the_ports_and_networks_of_its_own_profile() {
    let teams = Teams::start();
    let closed = closed_to_red(&teams);
    let closed: Vec<_> = closed.iter().chain([&teams.blue_database]).collect();
    let blue_port = teams.broker("blue").port();
    let blue_broker = [LOOPBACK_V4, LOOPBACK_V6, HOST_V4].map(|at| SocketAddr::new(at, blue_port));
    let mut intruder = teams.lab.probe_in(&teams.broker("red").cgroup);

    let targets: Vec<_> = closed.iter().map(|it| it.address()).chain(blue_broker).collect();
    for &to in &targets {
        for protocol in Protocol::BOTH {
            assert_eq!(intruder.reach(protocol, to), Err(EPERM), "{protocol:?} to {to}");
        }
    }
    for to in targets.iter().copied().chain([SITE, RED_DATABASE]) {
        assert_eq!(intruder.reach_unconnected(to), Err(EPERM), "{to}");
    }
    for open in [&teams.site, &teams.site_v6, &teams.red_database] {
        assert_eq!(intruder.reach(Tcp, open.address()), Ok(()));
        let received = open.received();
        assert_eq!((received.tcp, received.udp), (vec![GREETING.to_owned()], vec![]));
    }

    for listener in closed {
        assert!(listener.received().is_empty(), "{} was reached", listener.address());
    }
    for to in targets {
        let denial = &teams.records("connection", 1, |record| record.destination() == Some(to))[0];
        assert_eq!(
            (denial.text("profile"), denial.text("verdict")),
            (Some("red/broker"), Some("deny"))
        );
    }
    // The database that `red` could not reach is open to its own profile's broker.
    let mut blue = teams.lab.probe_in(&teams.broker("blue").cgroup);
    assert_eq!(blue.reach(Tcp, BLUE_DATABASE), Ok(()));
    assert_eq!(blue.reach(Tcp, RED_DATABASE), Err(EPERM));
}

/// By verdict alone: nothing is sent.
#[test]
fn neither_a_grant_nor_a_brokers_networks_open_a_metadata_address() {
    let text = r#"version = 1
        [profiles.p]
        allow_hosts = [{ host = "http://app.test", networks = ["169.254.0.0/16", "fc00::/7"] }]"#;
    let workloads = policy::parse(text.as_bytes()).unwrap().policy;
    let hosts = HostPolicy::of(&workloads, &workloads.profiles[0]).unwrap();
    let brokers = policy::confinement("p/broker", &[&hosts], &Surroundings::default());
    let endpoint = Destination::of((LOOPBACK_V4, 4000).into(), TCP);
    let verdicts = |to: &str| {
        let (to, facts) = (Destination::of(to.parse().unwrap(), TCP), Facts::default());
        let table = policy::compile(&workloads, &workloads.profiles[0]).unwrap();
        let of_workload = route(&table.judge(&to, facts, &[]), &to, &endpoint, || true);
        (of_workload, reference::evaluate(&brokers, &brokers.profiles[0], &to, facts, &[]).reason)
    };

    for neighbour in ["169.254.77.7:80", "[fd10::5]:80"] {
        assert_eq!(verdicts(neighbour), (Some(Reason::REDIRECTED), Reason::ALLOW_RULE));
    }
    for metadata in ["169.254.169.254:80", "[fd00:ec2::254]:80", "[64:ff9b::a9fe:a9fe]:80"] {
        assert_eq!(verdicts(metadata), (None, Reason::PROHIBITED_CLASS), "{metadata}");
    }
}
