//! The broker resolves as the host does.

use std::net::UdpSocket;
use std::process::Command;

use enforcer_tests::address::{OTHER_PUBLIC_V4, PUBLIC_V4};
use enforcer_tests::dns::{NameServer, Scripted, Zone};
use enforcer_tests::{Protocol, eventually, succeed};

use crate::support::names::*;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn resolv_conf_may_be_empty_at_the_start_and_may_change() {
    let named = Named::new();
    let mut second = Scripted::start(&named.lab, "10.0.0.3:53".parse().unwrap());
    second.publish(Zone::of("db.test", &[OTHER_PUBLIC_V4]));
    named.lab.cover("resolv.conf", "");
    let _daemon = named.lab.daemon(&policy(DB));
    let mut agent = named.agent("/agents/a");
    assert!(look_up(&mut agent, "db.test").is_empty());
    for (server, address) in [("10.0.0.2", PUBLIC_V4), ("10.0.0.3", OTHER_PUBLIC_V4)] {
        named.lab.cover("resolv.conf", &format!("nameserver {server}\n"));
        eventually("the new server", || {
            (look_up(&mut agent, "db.test") == [address]).then_some(())
        });
        open(&mut agent, "db.test");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_silent_server_is_passed_over_and_a_later_ones_nxdomain_waits_for_the_first() {
    let mut named = Named::new();
    let _silent = Scripted::sockets(&named.lab, "10.0.0.3:53".parse().unwrap());
    let ignorant = Scripted::start(&named.lab, "10.0.0.4:53".parse().unwrap());
    named.lab.cover("resolv.conf", "nameserver 10.0.0.3\nnameserver 10.0.0.2\n");
    open(&mut named.lab.run().profile(DB).start(), "db.test");

    named
        .lab
        .cover("resolv.conf", "nameserver 10.0.0.2\nnameserver 10.0.0.4\noptions timeout:30\n");
    named.dns.publish(zone().tampered(|answer| {
        std::thread::sleep(std::time::Duration::from_millis(1500));
        vec![answer]
    }));
    assert_eq!(look_up(&mut named.lab.run().profile(DB).start(), "db.test"), [PUBLIC_V4]);
    assert!(ignorant.queries().contains(&"A db.test".into()));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_dropped_aaaa_query_does_not_fail_a_proxy_request() {
    let mut named = Named::new();
    let drop_aaaa = |answer: Vec<u8>| {
        let is_aaaa = answer.windows(9).any(|it| it == b"test\0\0\x1c\0\x01");
        if is_aaaa { vec![] } else { vec![answer] }
    };
    named.dns.publish(zone().tampered(drop_aaaa));
    let script = "echo hello | curl -sS -m 2 -p -x $https_proxy telnet://db.test:5432; true";
    shell(&named.lab.run().profile(DB), script).succeeded();
    assert_eq!(named.db.received().tcp, ["hello\n"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn search_lists_and_the_hosts_file_are_used() {
    let mut named = Named::new();
    named.dns.publish(Zone::of("db.corp.test", &[PUBLIC_V4]));
    named.lab.cover("resolv.conf", "nameserver 10.0.0.2\nsearch elsewhere.test corp.test\n");
    named.lab.cover("hosts", &format!("{OTHER_PUBLIC_V4} listed.test\n"));
    let keys = "allow_hosts = ['tcp://db:5432', 'tcp://listed.test:5432']";
    let mut agent = named.lab.run().profile(keys).start();
    open(&mut agent, "db");
    open(&mut agent, "listed.test");
    assert_eq!([&named.db, &named.other].map(|it| it.received().tcp.len()), [1, 1]);
    assert!(!named.dns.queries().concat().contains("listed"));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_link_local_server_is_asked_on_the_link_that_resolv_conf_names() {
    let named = Named::new();
    let add = |address| {
        succeed(Command::new("ip").args(["address", "add", address, "dev", "lab0", "nodad"]))
    };
    add("fe80::1/64");
    let server = named.lab.on_internet(|| {
        add("fe80::53/64");
        UdpSocket::bind("[fe80::53%72]:53").unwrap()
    });
    std::thread::spawn(move || {
        let mut query = [0; 512];
        // One for the look-up, and one for each family when the broker connects.
        for _ in 0..3 {
            let (length, client) = server.recv_from(&mut query).unwrap();
            server.send_to(&zone().answer(&query[..length], Protocol::Udp), client).unwrap();
        }
    });
    named.lab.cover("resolv.conf", "nameserver fe80::53%lab0\n");
    open(&mut named.lab.run().profile(DB).start(), "db.test");
    assert_eq!(named.dns.queries(), [""; 0]);
}
