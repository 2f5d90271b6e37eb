//! Host rules at the sizes that users bring, and just past the stated limits.

use std::net::{IpAddr, Ipv4Addr};

use enforcer_tests::EPERM;
use enforcer_tests::Protocol::Tcp;
use enforcer_tests::address::PUBLIC_V4;
use enforcer_tests::dns::{NameServer, RecordType, Zone, addresses, query};

use crate::support::names::*;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_run_takes_60000_deny_entries_beside_its_host_rules() {
    let named = Named::new();
    let entry = |index: u32| format!("'{}/32',", Ipv4Addr::from(0x0b00_0000 + 2 * index));
    let keys = format!("{DB}\ndeny = [{}]", (0..60_000).map(entry).collect::<String>());
    open(&mut named.lab.run().profile(&keys).start(), "db.test");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_name_may_have_thousands_of_addresses() {
    let mut named = Named::new();
    let others = (0..2500).map(|index| IpAddr::V4(Ipv4Addr::from(0x0b00_0000 + index)));
    let all: Vec<_> = others.chain([PUBLIC_V4]).collect();
    named.dns.publish(Zone::of("db.test", &all));
    let mut agent = named.lab.run().profile(DB).start();
    assert!(look_up(&mut agent, "db.test").len() < 40, "a datagram is truncated");
    let answer = agent.look_up(Tcp, RESOLVER, &query(1, "db.test", RecordType::A)).unwrap();
    assert_eq!(addresses(&answer), all);
    assert_eq!(agent.reach(Tcp, named.db.address()), Ok(()));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_workloads_1025th_connection_is_refused_and_its_neighbour_is_served() {
    let named = Named::new();
    let daemon = named.lab.daemon(&policy(DB));
    let [mut busy, mut calm] = ["/agents/busy", "/agents/calm"].map(|path| named.agent(path));
    let (first, to) = (open(&mut busy, "db.test"), named.db.address());
    let pid = format!("--pid={}", busy.pid());
    enforcer_tests::succeed(std::process::Command::new("prlimit").args([&pid, "--nofile=2048"]));
    for count in 2..=1024 {
        let socket = busy.socket(Tcp, to);
        assert_eq!(
            busy.connect(socket, to).and_then(|()| busy.exchange(socket)),
            Ok(()),
            "{count}"
        );
    }
    assert!(!gets_through(&mut busy, to));
    assert_eq!((calm.reach(Tcp, to), busy.exchange(first)), (Ok(()), Ok(())));
    daemon.await_records("the refusal", |it| {
        judged(it, "request").iter().any(|it| it.starts_with("deny concurrency_limit"))
    });
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_65537th_grant_ends_the_one_that_was_used_least_lately() {
    let mut named = Named::new();
    let mut agent = named.lab.run().profile("allow_hosts = ['tcp://*.test:5432']").start();
    let mut grant = |agent: &mut enforcer_tests::Probe, name: &str, given: &[IpAddr]| {
        named.dns.publish(Zone::of(name, given));
        let answer = agent.look_up(Tcp, RESOLVER, &query(1, name, RecordType::A)).unwrap();
        assert_eq!(addresses(&answer).len(), given.len());
    };
    let address = |index: u32| IpAddr::V4(Ipv4Addr::from(0x0b00_0000 + index));
    grant(&mut agent, "db.test", &[PUBLIC_V4]);
    for (index, part) in Vec::from_iter((1..65_536).map(address)).chunks(2500).enumerate() {
        grant(&mut agent, &format!("n{index}.test"), part);
    }
    // The grants are full. Using the oldest makes it the newest.
    let is_granted = |agent: &mut enforcer_tests::Probe, address: IpAddr| {
        let socket = agent.socket(Tcp, (address, PORT).into());
        agent.connect(socket, (address, PORT).into()) != Err(EPERM)
    };
    grant(&mut agent, "db.test", &[PUBLIC_V4]);
    assert_eq!(agent.reach(Tcp, (PUBLIC_V4, PORT).into()), Ok(()));
    grant(&mut agent, "last.test", &[address(65_536)]);
    let granted =
        [address(1), address(2), address(65_536), PUBLIC_V4].map(|it| is_granted(&mut agent, it));
    assert_eq!(granted, [false, true, true, true]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn past_16384_records_without_a_daemon_look_ups_go_on_and_the_loss_is_counted() {
    let mut named = Named::new();
    named.dns.publish(Zone::default().host("db.test", 300, &[PUBLIC_V4]));
    let daemon = named.lab.daemon(&policy(DB));
    let mut agent = named.agent("/agents/a");
    daemon.stop();
    let names = vec!["db.test".to_owned(); 1639];
    for _ in 0..10 {
        assert_eq!(agent.resolve(RESOLVER, &names, None)[&0], 1639);
    }
    let daemon = named.lab.launch().start();
    daemon.await_metric(
        "enforcer_lookups_total{profile=\"agent\",verdict=\"allow\",reason=\"allow_rule\"}",
        16_384,
    );
    let is_ours = |it: &&enforcer_tests::Record| it.text("reason") == Some("broker_full");
    let records = daemon.await_records("the loss", |it| it.of_type("lost").any(|it| is_ours(&it)));
    assert_eq!(records.of_type("lost").find(is_ours).unwrap().number("other_records"), Some(6));
}
