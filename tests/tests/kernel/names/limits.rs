//! Host rules at the sizes that users bring, and just past the stated limits.

use std::net::{IpAddr, Ipv4Addr};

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
