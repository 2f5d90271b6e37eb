//! A connection through the broker ends, and leads, as a direct one would.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use enforcer_tests::Protocol::Tcp;
use enforcer_tests::address::{OTHER_PUBLIC_V4, PUBLIC_V4};
use enforcer_tests::broker::client_hello;
use enforcer_tests::dns::{NameServer, Zone};
use enforcer_tests::wire::Setting;
use enforcer_tests::{Errno, GREETING, Outcome};

use crate::support::names::*;

const RULE: &str = "--allow-host=tcp://db.test:7000";

fn listen(named: &Named) -> TcpListener {
    named.lab.on_internet(|| TcpListener::bind((PUBLIC_V4, 7000)).unwrap())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn what_a_command_sent_just_before_it_ended_reaches_a_slow_site() {
    let named = Named::new();
    let listener = listen(&named);
    let site = thread::spawn(move || {
        let mut stream = listener.accept()?.0;
        thread::sleep(Duration::from_secs(2));
        io::copy(&mut stream, &mut io::sink())
    });
    let script = "import socket
s = socket.socket()
s.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
s.connect(('db.test', 7000))
s.setblocking(False)
sent = 0
try:
    while sent < 20_000_000: sent += s.send(bytes(65536))
except BlockingIOError: pass
print(end=str(sent))";
    let sent = Outcome::of(named.lab.run().arg(RULE).command("python3").args(["-c", script]));
    assert_eq!(site.join().unwrap().unwrap().to_string(), sent.succeeded());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_reset_is_passed_on_in_either_direction_and_a_close_stays_a_close() {
    let named = Named::new();
    let (listener, mut agent) = (listen(&named), named.lab.run().arg(RULE).start());
    look_up(&mut agent, "db.test");
    let connect = |agent: &mut enforcer_tests::Probe, has_spoken: bool| -> (_, TcpStream) {
        let socket = agent.socket(Tcp, listener.local_addr().unwrap());
        agent.connect(socket, listener.local_addr().unwrap()).unwrap();
        let mut site = listener.accept().unwrap().0;
        if has_spoken {
            agent.send_bytes(socket, None, b"a").unwrap();
            site.read_exact(&mut [0]).unwrap();
        }
        site.write_all(b"part").unwrap();
        assert_eq!(agent.receive_bytes(socket).unwrap(), b"part");
        (socket, site)
    };
    for has_spoken in [false, true] {
        let (socket, site) = connect(&mut agent, has_spoken);
        let at_once = libc::linger { l_onoff: 1, l_linger: 0 };
        nix::sys::socket::setsockopt(&site, nix::sys::socket::sockopt::Linger, &at_once).unwrap();
        drop(site);
        assert_eq!(agent.receive_bytes(socket), Err(Errno::ECONNRESET));

        let (socket, mut site) = connect(&mut agent, has_spoken);
        let value = [1_i32, 0].map(i32::to_ne_bytes).concat();
        let linger = Setting { level: libc::SOL_SOCKET, name: libc::SO_LINGER, value };
        agent.set_option(socket, linger).unwrap();
        agent.close(socket);
        assert_eq!(site.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::ConnectionReset);

        let (socket, mut site) = connect(&mut agent, has_spoken);
        agent.close(socket);
        assert_eq!(site.read(&mut [0]).unwrap(), 0);
        let (socket, site) = connect(&mut agent, has_spoken);
        drop(site);
        assert_eq!(agent.receive_bytes(socket), Err(Errno::ENODATA));
    }
    let is_cut =
        |it: &&enforcer_tests::Record| it.text("message").is_some_and(|it| it.contains("was cut"));
    assert_eq!(agent.finish().of_type("request").filter(is_cut).count(), 4);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_neighbour_that_moves_away_takes_no_connection_with_it_and_a_tls_name_decides() {
    let mut named = Named::new();
    let mut agent = named.lab.run().profile("allow_hosts = ['tcp://*.test:5432']").start();
    let (to, hello) = (named.db.address(), client_hello("db.test"));
    for name in ["db.test", "neighbour.test", "db.test", "neighbour.test"] {
        assert_eq!(look_up(&mut agent, name), [PUBLIC_V4]);
    }
    let socket = agent.socket(Tcp, to);
    agent.connect(socket, to).and_then(|()| agent.send_bytes(socket, None, &hello)).unwrap();
    assert_eq!(agent.receive_bytes(socket), Ok(hello));

    named.dns.publish(Zone::of("db.test", &[PUBLIC_V4]).host(
        "neighbour.test",
        0,
        &[OTHER_PUBLIC_V4],
    ));
    assert_eq!(agent.reach(Tcp, to), Ok(()));
    assert_eq!(named.db.received().tcp[1], GREETING);
    assert!(named.other.received().is_empty());
    assert_eq!(judged(&agent.finish(), "request"), ["allow allow_rule db.test"]);
}
