//! Each fixed limit of the broker, at its edge and just past it.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, RwLock};

use enforcer_tests::address::PUBLIC_V4;
use enforcer_tests::broker::{Broker, client_hello, tunnel};
use enforcer_tests::dns::Scripted;
use enforcer_tests::site::respond;
use enforcer_tests::{Lab, STEP_TIMEOUT, eventually};

use crate::support::*;

/// All that comes back. A refusal may end in a reset.
fn rest(mut stream: TcpStream) -> String {
    let mut bytes = Vec::new();
    stream.set_read_timeout(Some(STEP_TIMEOUT)).unwrap();
    let ending = stream.read_to_end(&mut bytes).map_err(|error| error.kind());
    assert_ne!(ending, Err(io::ErrorKind::WouldBlock), "the connection stayed open");
    String::from_utf8_lossy(&bytes).into_owned()
}

fn begin(bytes: impl AsRef<[u8]>) -> TcpStream {
    let mut stream = TcpStream::connect(Broker::ADDRESS).unwrap();
    // The broker may refuse before it has read the end.
    let _ = stream.write_all(bytes.as_ref());
    stream
}

fn padded(start: &str, padding: &str, end: &str, length: usize) -> String {
    format!("{start}{}{end}", padding.repeat(length - start.len() - end.len()))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_head_a_url_and_a_body_pass_at_their_limits_and_not_a_byte_over() {
    let web = Web::new();
    web.lab.write("key", "0123456789abcdef");
    let broker = web.broker(&format!("redact.key_file = 'key'\n{OPEN}"));
    let head = |length| {
        let start = "GET http://site.test/ HTTP/1.1\r\nConnection: close\r\nA: ";
        rest(begin(padded(start, "a", "\r\n\r\n", length)))
    };
    assert!(head(64 << 10).ends_with("a page"));
    assert!(head((64 << 10) + 1).starts_with("HTTP/1.1 431"));

    let url = |length| fetch(&broker, &padded("http://site.test/", "a", "", length));
    assert_eq!([url(8192), url(8193)], ["a page", "bad_request"]);
    let call = |length| {
        broker.ask("POST /fetch", &padded(r#"{"url":"http://site.test/""#, " ", "}", length)).0
    };
    assert_eq!([call(1 << 20), call((1 << 20) + 1)], [200, 400]);
    // Binary, so that the one which is read whole is refused for that, and quickly.
    let redact = |length| broker.ask("POST /redact", &"\0".repeat(length)).0;
    assert_eq!([redact(16 << 20), redact((16 << 20) + 1)], [415, 400]);

    assert_eq!(web.site.requests().len(), 3);
    let longest = broker.stop().0.iter().filter_map(|it| it.text("path")).map(str::len).max();
    assert_eq!(longest, Some(512));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_sites_head_passes_at_128_kib_and_not_a_byte_over() {
    let web = Web::answering(|target, stream| {
        let start = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\nA: ";
        stream.write_all(padded(start, "a", "\r\n\r\n", target[1..].parse().unwrap()).as_bytes())
    });
    let broker = web.broker(OPEN);
    let head = |length: usize| fetch(&broker, &format!("http://site.test/{length}"));
    assert_eq!([head(128 << 10), head((128 << 10) + 1)], ["", "unreachable"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_tls_handshake_of_over_64_kib_reaches_no_site() {
    let web = Web::new();
    let site = web.lab.remote_at((PUBLIC_V4, 443).into());
    let _broker = web.broker(OPEN);
    // A hello that says it has 65,535 bytes, in records of 16 KiB.
    let message = [&[1, 0, 255, 255][..], &[0; 65_535]].concat();
    let record = |part: &[u8]| [&[22, 3, 1][..], &(part.len() as u16).to_be_bytes(), part].concat();
    let mut stream = tunnel(Broker::ADDRESS, "site.test:443").unwrap();
    let _ =
        stream.write_all(&Vec::from_iter(message.chunks(16 << 10).flat_map(record))[..=64 << 10]);
    rest(stream);
    assert_eq!(site.received().tcp, [""]);
    let (mut control, mut hello) =
        (tunnel(Broker::ADDRESS, "site.test:443").unwrap(), client_hello("site.test"));
    control.write_all(&hello).and_then(|()| control.read_exact(&mut hello)).unwrap();
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_head_a_body_or_a_handshake_that_never_comes_is_given_up() {
    let web = Web::new();
    let _site = web.lab.remote_at((PUBLIC_V4, 443).into());
    let broker = web.broker(OPEN);
    let head = begin("GET http://site.test/ HTTP/1.1\r\n");
    let body = begin("POST /fetch HTTP/1.1\r\nContent-Length: 2\r\n\r\n{");
    let handshake = tunnel(Broker::ADDRESS, "site.test:443").unwrap();
    assert!(!rest(head).contains("a page"));
    assert!(rest(body).contains("bad_request"));
    rest(handshake);
    assert!(requests(&broker.stop()).contains(&"allow timeout site.test".to_owned()));
    assert!(web.site.requests().is_empty());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_look_up_that_gets_no_answer_is_given_up_at_the_connect_timeout() {
    let web = Web::new();
    let deaf = "10.0.0.3:53".parse().unwrap();
    let _sockets = Scripted::sockets(&web.lab, deaf);
    web.lab.use_resolver(deaf.ip(), "");
    let broker = web.broker(&format!("limits.connect_seconds = 1\n{OPEN}"));
    assert_eq!(fetch(&broker, "http://site.test/"), "timeout");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_tenants_seventeenth_call_waits_for_its_turn_and_a_neighbours_does_not() {
    let gate = Arc::new(RwLock::new(()));
    let (closed, its_gate) = (gate.write().unwrap(), Arc::clone(&gate));
    let web = Web::answering(move |_, stream| {
        let _open = its_gate.read();
        respond(stream, TEXT, "a page")
    });
    let broker = web.broker(&format!("limits.total_seconds = 3600\n{OPEN}{}", neighbour(&web)));
    let callers = [(); 17].map(|()| broker.send("POST /fetch", r#"{"url":"http://site.test/"}"#));
    let mut arrived = 0;
    eventually("sixteen requests", || {
        arrived += web.site.requests().len();
        (arrived >= 16).then_some(())
    });
    let call = broker.ask(&format!("POST /fetch\n{NEIGHBOUR}"), r#"{"url":"http://other.test/"}"#);
    assert_eq!((call.0, arrived + web.site.requests().len()), (200, 16));
    drop(closed);
    assert!(callers.into_iter().all(|caller| rest(caller).contains("a page")));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_configuration_and_a_secret_pass_at_their_limits_and_not_a_byte_over() {
    let lab = Lab::new();
    let check = |config: usize, secret: usize| {
        lab.write("token", "a".repeat(secret));
        let text = padded("version = 1\ntenants.a.token_file = 'token'\n#", "a", "\n", config);
        lab.call(&["broker", "--check", "--config", lab.write("b.toml", text).to_str().unwrap()])
    };
    check(4 << 20, 64 << 10).succeeded();
    check((4 << 20) + 1, 16).refused("larger than 4 MiB");
    check(100, (64 << 10) + 1).refused("larger than 64 KiB");
}
