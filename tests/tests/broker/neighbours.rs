//! No caller or site can keep what it has left behind, or take what another tenant needs.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::{fs, thread};

use enforcer_tests::address::PUBLIC_V4;
use enforcer_tests::broker::{Broker, client_hello, tunnel};
use enforcer_tests::dns::Scripted;
use enforcer_tests::{STEP_TIMEOUT, eventually};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::support::*;

/// The kernel completes connections to it, and nobody answers unless the test does.
fn silent_site(web: &Web) -> TcpListener {
    web.lab.on_internet(|| TcpListener::bind((PUBLIC_V4, 443))).unwrap()
}

/// Both ends of a tunnel whose handshake has arrived.
fn open_tunnel(site: &TcpListener) -> (TcpStream, TcpStream) {
    let (mut client, mut hello) =
        (tunnel(Broker::ADDRESS, "site.test:443").unwrap(), client_hello("site.test"));
    client.write_all(&hello).unwrap();
    let (mut server, _) = site.accept().unwrap();
    server.set_read_timeout(Some(STEP_TIMEOUT)).unwrap();
    server.read_exact(&mut hello).unwrap();
    (client, server)
}

#[track_caller]
fn await_a_free_place(broker: &Broker) {
    eventually("a free place", || (fetch(broker, "http://other.test/") == "a page").then_some(()));
}

fn neighbour_gets_its_page(broker: &Broker) -> bool {
    broker.ask(&format!("GET http://other.test/\n{NEIGHBOUR}"), "") == (200, "a page".into())
}

fn open_files(broker: &Broker) -> usize {
    fs::read_dir(format!("/proc/{}/fd", broker.pid())).unwrap().count()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_tunnel_that_one_side_has_closed_ends_though_the_other_stays_silent() {
    let web = Web::new();
    let site = silent_site(&web);
    let broker = web.broker(&format!("limits.half_closed_seconds = 1\n{OPEN}concurrency = 1"));
    for client_leaves in [true, false] {
        let (client, server) = open_tunnel(&site);
        assert_eq!(fetch(&broker, "http://other.test/"), "concurrency_limit");
        let (leaving, _silent) = if client_leaves { (client, server) } else { (server, client) };
        drop(leaving);
        await_a_free_place(&broker);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_client_that_has_stopped_sending_still_gets_its_answer() {
    let web = Web::new();
    let site = silent_site(&web);
    let _broker = web.broker(&format!("limits.half_closed_seconds = 3600\n{OPEN}"));
    let (mut client, mut server) = open_tunnel(&site);
    client.shutdown(Shutdown::Write).unwrap();
    assert_eq!(server.read(&mut [0]).unwrap(), 0);
    server.write_all(b"late").unwrap();
    drop(server);
    assert_eq!(std::io::read_to_string(&mut client).unwrap(), "late");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_tunnel_ends_when_one_side_takes_nothing_of_what_waits_for_it() {
    let web = Web::new();
    let site = silent_site(&web);
    let broker = web.broker(&format!("limits.stalled_seconds = 1\n{OPEN}concurrency = 1"));
    for client_sends in [true, false] {
        let (client, server) = open_tunnel(&site);
        let (mut sender, _deaf) = if client_sends { (client, server) } else { (server, client) };
        sender.set_write_timeout(Some(STEP_TIMEOUT)).unwrap();
        // More than the buffers on the way can hold.
        let sent = (0..1024).try_for_each(|_| sender.write_all(&[0; 1 << 20]));
        assert_ne!(sent.unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
        await_a_free_place(&broker);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn past_4096_idle_connections_the_oldest_is_closed_and_tenants_are_still_served() {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let web = Web::new();
    let site = silent_site(&web);
    let config = format!("{OPEN}{}", neighbour(&web));
    let broker = Broker::start_with_limit(&web.lab, &config, "--nofile=16384");
    let (mut client, mut server) = open_tunnel(&site);
    let mut idle = Vec::from_iter((0..4096).map(|_| TcpStream::connect(Broker::ADDRESS).unwrap()));

    assert!(neighbour_gets_its_page(&broker));
    idle[0].set_read_timeout(Some(STEP_TIMEOUT)).unwrap();
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0);
    let newest = idle.last_mut().unwrap();
    newest.write_all(b"GET http://other.test/ HTTP/1.1\r\nConnection: close\r\n\r\n").unwrap();
    assert!(std::io::read_to_string(newest).unwrap().ends_with("a page"));
    client.write_all(b"x").unwrap();
    assert_eq!(server.read(&mut [0]).unwrap(), 1);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn with_few_descriptors_each_tenant_keeps_its_share_and_the_broker_says_so() {
    let web = Web::new();
    let _site = web.lab.remote_at((PUBLIC_V4, 443).into());
    let config = format!("{OPEN}{}", neighbour(&web));
    let broker = Broker::start_with_limit(&web.lab, &config, "--nofile=400");
    let open = || tunnel(Broker::ADDRESS, "site.test:443");
    let held = Vec::from_iter((0..400).map_while(|_| open().ok()));
    let _idle = Vec::from_iter((0..400).map(|_| TcpStream::connect(Broker::ADDRESS).unwrap()));
    assert!(neighbour_gets_its_page(&broker));
    assert!(open().unwrap_err().to_string().contains("concurrency_limit"));
    broker.await_complaint(&format!("gets a concurrency of {} and not 1024", held.len()));

    let mut starved = Broker::limited(&web.lab, "--nofile=200");
    let file = web.lab.write("starved.toml", format!("version = 1\n{config}"));
    enforcer_tests::Outcome::of(starved.args(["broker", "--config"]).arg(file))
        .refused("LimitNOFILE");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn look_ups_that_get_no_answer_hold_up_no_other_tenant_and_end_with_their_callers() {
    let web = Web::new();
    let deaf = "10.0.0.3:53".parse().unwrap();
    let (_tcp, udp) = Scripted::sockets(&web.lab, deaf);
    web.lab.use_resolver(deaf.ip(), "");
    let config = format!("limits.connect_seconds = 3600\n{OPEN}{}", neighbour(&web));
    let broker = Broker::start_with_limit(&web.lab, &config, "--nofile=600");
    let before = open_files(&broker);
    let ask = |number| broker.send(&format!("GET http://slow{number}.test/"), "");
    let callers = Vec::from_iter((0..300).map(ask));
    udp.set_read_timeout(Some(STEP_TIMEOUT)).unwrap();
    udp.recv(&mut [0; 512]).unwrap();
    let answer = broker.ask(&format!("GET http://{PUBLIC_V4}/\n{NEIGHBOUR}"), "");
    assert_eq!(answer, (200, "a page".into()));
    drop(callers);
    eventually("the sockets to close", || (open_files(&broker) <= before).then_some(()));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_flood_of_refusals_is_counted_in_few_records() {
    const FLOOD: usize = 5000;
    let web = Web::new();
    let broker = web.broker(&format!("{OPEN}requests_per_second = 1\n{}", neighbour(&web)));
    let started = std::time::Instant::now();
    for header in ["", "Proxy-Authorization: Bearer wrong\r\n"] {
        let request = format!("GET http://site.test:1/ HTTP/1.1\r\n{header}");
        let all =
            format!("{request}\r\n").repeat(FLOOD - 1) + &request + "Connection: close\r\n\r\n";
        let stream = TcpStream::connect(Broker::ADDRESS).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| (&stream).write_all(all.as_bytes()).unwrap());
            assert_eq!(
                std::io::read_to_string(&stream).unwrap().matches("HTTP/1.1 4").count(),
                FLOOD
            );
        });
    }
    assert!(neighbour_gets_its_page(&broker));
    let records = broker.stop();
    // However slow the machine is, each flood has 100 records and a summary for each second, and a burst.
    let allowed = 2 * 102 * (started.elapsed().as_secs() as usize + 2);
    assert!(records.0.len() <= allowed, "{} records", records.0.len());
    let count = |record: &enforcer_tests::Record| {
        let shared = record.text("message").and_then(|it| it.split_once(" requests were refused"));
        shared.map_or(1, |(count, _)| count.parse().unwrap())
    };
    assert_eq!(records.0.iter().map(count).sum::<usize>(), 2 * FLOOD + 1);
    assert!(requests(&records).contains(&"allow allow_rule other.test".to_owned()));
}
