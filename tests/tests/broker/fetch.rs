//! `POST /fetch`: its headers, redirects and limits.

use std::io::{Read, Write};
use std::process::Stdio;
use std::sync::mpsc;
use std::thread::sleep;
use std::time::Duration;

use enforcer_tests::address::PUBLIC_V4;
use enforcer_tests::dns::NameServer;
use enforcer_tests::site::respond;
use enforcer_tests::{Origin, STEP_TIMEOUT, eventually};
use serde_json::json;

use crate::support::*;

fn gzip(script: &str) -> Vec<u8> {
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", &format!("{script} | gzip")]).stdin(Stdio::null()).output().unwrap().stdout
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_broker_sets_the_headers_and_marks_the_answer() {
    let web = Web::new();
    let broker = web.broker(OPEN);
    let with = |name: &str, value: &str| {
        broker.call("/fetch", json!({ "url": "http://site.test/", "headers": { name: value } }))
    };
    for name in [
        "Host",
        "authorization",
        "COOKIE",
        "Proxy-Authorization",
        "X-Forwarded-For",
        "Forwarded",
        "Metadata-Flavor",
    ] {
        assert_eq!(gist(&with(name, "x")), "forbidden_header", "{name}");
    }
    assert_eq!(gist(&with("Accept", "a\r\nCookie: b")), "bad_request");
    assert_eq!(
        broker.ask("POST /fetch\nOrigin: https://other.test", r#"{"url":"http://site.test/"}"#).0,
        403
    );
    assert!(web.site.requests().is_empty());

    let answer = with("Accept", "text/plain");
    assert_eq!(
        (&answer["untrusted"], &answer["status"], gist(&answer)),
        (&json!(true), &json!(200), "a page")
    );
    let arrived = web.site.requests().concat();
    let mut names: Vec<_> =
        arrived.lines().filter_map(|line| Some(line.split_once(": ")?.0)).collect();
    names.sort_unstable();
    assert_eq!(names, ["accept", "accept-encoding", "host", "user-agent"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn redirects_are_off_until_configured_and_then_each_hop_is_judged() {
    let web = Web::new();
    let answer = web
        .broker(OPEN)
        .call("/fetch", json!({ "url": "http://site.test/302/http://other.test/" }));
    assert_eq!(
        (&answer["status"], &answer["headers"]["location"]),
        (&json!(302), &json!("http://other.test/"))
    );
    assert_eq!((web.site.requests().len(), web.other.requests().len()), (1, 0));

    web.lab.write("secret", "s3cret\n");
    let broker = web.broker(&format!(
        "limits.redirects = 3\n{OPEN}credentials.'http://site.test'.file = 'secret'"
    ));
    for (path, outcome) in [
        ("302/http://private.test/", "prohibited_class"),
        ("302/http://10.0.0.5/", "ip_literal"),
        ("302/file:///etc/passwd", "scheme"),
        ("loop", "redirect_loop"),
        ("302//302//302//302//end", "too_many_redirects"),
    ] {
        assert_eq!(fetch(&broker, &format!("http://site.test/{path}")), outcome, "{path}");
    }
    assert!(web.private.requests().is_empty());
    assert!(web.site.requests().iter().all(|it| it.contains("authorization: Bearer s3cret")));

    let url = "http://site.test/307/http://other.test/303/http://site.test/back";
    assert_eq!(
        gist(&broker.call("/fetch", json!({ "url": url, "method": "post", "body": "data" }))),
        "a page"
    );
    let (site, other) = (web.site.requests(), web.other.requests());
    let seen = |it: &String| (it[..4].to_owned(), it.contains("s3cret"), it.ends_with("data"));
    let expected = [("POST", true, true), ("POST", false, true), ("GET ", false, false)];
    assert_eq!(
        [&site[0], &other[0], &site[1]].map(seen),
        expected.map(|(a, b, c)| (a.to_owned(), b, c))
    );
    let hops = requests(&broker.stop());
    assert_eq!(hops[..2], ["allow allow_rule site.test", "deny prohibited_class private.test"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn oversized_slow_compressed_and_mislabelled_answers_are_refused() {
    let (small, bomb) = (gzip("printf inflated"), gzip("yes | head -c 20000000"));
    let noise = gzip("head -c 70000 /dev/urandom | base64");
    let web = Web::answering(move |target, stream| {
        let zipped = format!("{TEXT}\nContent-Encoding: gzip");
        match target {
            "/gzip" => respond(stream, &zipped, &small),
            "/bomb" => respond(stream, &zipped, &bomb),
            "/noise" => respond(stream, &zipped, &noise),
            "/cut" => respond(stream, &zipped, &small[..small.len() - 4]),
            "/not-gzip" => respond(stream, &zipped, "this is plain text"),
            "/brotli" => respond(stream, &format!("{TEXT}\nContent-Encoding: br"), "x"),
            "/large" => respond(stream, TEXT, "x".repeat(100_001)),
            "/image" => respond(stream, "200 OK\nContent-Type: image/png", "x"),
            "/unlabelled" => respond(stream, "200 OK", "x"),
            "/binary" => respond(stream, TEXT, b"\x7fELF\0\0"),
            "/page" => respond(
                stream,
                "200 OK\nContent-Type: text/html",
                "<p onclick=a()>b<script>c()</script><img src=d></p>",
            ),
            _ => {
                let (piece, pause) = if target == "/slow" { (1, 100) } else { (50_000, 0) };
                write!(stream, "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\n\r\n")?;
                (0..2000).try_for_each(|_| {
                    stream
                        .write_all(&vec![b'x'; piece])
                        .map(|()| sleep(Duration::from_millis(pause)))
                })
            }
        }
    });
    let limits = "limits = { bytes = 100000, compressed_bytes = 50000";
    let broker = web.broker(&format!("{limits} }}\n{OPEN}"));
    for (outcome, paths) in [
        ("inflated", "gzip"),
        ("too_large", "bomb noise large endless"),
        ("content_type", "cut not-gzip brotli image unlabelled binary"),
    ] {
        for path in paths.split(' ') {
            assert_eq!(fetch(&broker, &format!("http://site.test/{path}")), outcome, "{path}");
        }
    }
    assert!(fetch(&broker, "http://site.test/page").contains("<script>"));
    let stripped =
        broker.call("/fetch", json!({ "url": "http://site.test/page", "strip_html": true }));
    assert_eq!(gist(&stripped), "<p>b</p>");
    assert!(broker.stop().0.iter().all(|it| it.number("bytes") < Some(500_000)));
    let hasty = web.broker(&format!("{limits}, total_seconds = 1 }}\n{OPEN}"));
    assert_eq!(fetch(&hasty, "http://site.test/slow"), "timeout");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_caller_that_leaves_cancels_the_work() {
    let (closed, closes) = mpsc::channel();
    let web = Web::answering(move |_, stream| {
        stream.read(&mut [0]).map(|read| closed.send(read).unwrap())
    });
    let broker = web.broker(&format!("limits.total_seconds = 3600\n{OPEN}"));
    let caller = broker.send("POST /fetch", r#"{"url":"http://site.test/"}"#);
    eventually("the request to arrive", || web.site.requests().pop());
    assert!(closes.try_recv().is_err());
    drop(caller);
    assert_eq!(closes.recv_timeout(STEP_TIMEOUT), Ok(0));
    assert_eq!(requests(&broker.stop()), ["allow cancelled site.test"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn tls_is_verified_for_the_name_that_was_asked_for() {
    let mut web = Web::new();
    web.dns.publish(zone().host("impostor.test", 0, &[PUBLIC_V4]));
    let page = web.lab.write("site/page.txt", "over TLS");
    let origin = Origin::https(&web.lab, (PUBLIC_V4, 443).into(), page.parent().unwrap());
    assert_eq!(fetch(&web.broker(OPEN), "https://site.test/page.txt"), "unreachable");
    let broker = web.broker(&format!("ca_file = {:?}\n{OPEN}", origin.certificate().unwrap()));
    assert_eq!(fetch(&broker, "https://impostor.test/page.txt"), "unreachable");
    assert_eq!(fetch(&broker, "https://site.test/page.txt"), "over TLS");
    assert_eq!(origin.visits().requests, ["GET /page.txt"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_page_with_too_many_elements_is_not_stripped_and_waiting_calls_get_their_turns() {
    let page = "<div>".repeat(50_001);
    let web =
        Web::answering(move |_, stream| respond(stream, "200 OK\nContent-Type: text/html", &page));
    let broker = web.broker(OPEN);
    let call = |strip: bool| {
        broker.call("/fetch", json!({ "url": "http://site.test/", "strip_html": strip }))
    };
    assert_eq!(gist(&call(true)), "too_large");
    std::thread::scope(|scope| {
        (0..40).for_each(|_| drop(scope.spawn(|| assert_eq!(call(false)["status"], 200))));
    });
}
