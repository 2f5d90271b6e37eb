//! `strip_html` on pages that are made to exhaust the parser.

use std::fs;
use std::net::TcpStream;

use enforcer_tests::broker::Broker;
use enforcer_tests::site::respond;
use enforcer_tests::{Outcome, eventually};
use serde_json::json;

use crate::support::*;

fn hostile_web() -> Web {
    Web::answering(|target, stream| {
        let numbered = |count, each: fn(u32) -> String| String::from_iter((0..count).map(each));
        let page = match target {
            // Each paragraph opens every unclosed element again.
            "/memory" => {
                format!("<p>{}", numbered(3000, |id| format!("<b id={id}>"))) + &"<p>x".repeat(3000)
            }
            // Each attribute is compared with all those before it.
            "/time" => format!("<a {}>", numbered(1_000_000, |id| format!("a{id} "))),
            "/growing" => format!("<p>{}", "&".repeat(5_000)),
            "/50000" => "<i>x</i>".repeat(50_000),
            "/50001" => "<i>x</i>".repeat(50_001),
            _ => "<p onclick=a()>b".to_owned(),
        };
        respond(stream, "200 OK\nContent-Type: text/html", page)
    })
}

fn call(path: &str) -> serde_json::Value {
    json!({ "url": format!("http://site.test/{path}"), "strip_html": true })
}

fn strip(broker: &Broker, path: &str) -> String {
    gist(&broker.call("/fetch", call(path))).to_owned()
}

/// The processes that the broker has started, and has not reaped.
fn children(broker: &Broker) -> usize {
    let threads = fs::read_dir(format!("/proc/{}/task", broker.pid())).unwrap();
    let lists = threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("children")).ok());
    lists.map(|list| list.split_whitespace().count()).sum()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_page_that_would_take_gigabytes_is_refused_and_the_broker_goes_on() {
    let web = hostile_web();
    // So that a broker with this fault cannot take the machine's memory.
    let broker = Broker::start_with_limit(&web.lab, OPEN, "--data=1000000000");
    assert_eq!(strip(&broker, "memory"), "too_large");
    assert_eq!(strip(&broker, "plain"), "<p>b</p>");
    assert_eq!(
        requests(&broker.stop()),
        ["deny too_large site.test", "allow allow_rule site.test"]
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_page_may_have_50000_elements_and_grow_to_twice_the_limit_on_bytes() {
    let web = hostile_web();
    let broker = web.broker(OPEN);
    assert_eq!(strip(&broker, "50000"), "<i>x</i>".repeat(50_000));
    assert_eq!(strip(&broker, "50001"), "too_large");
    drop(broker);
    // Stripped, the page has 25,007 bytes.
    let within =
        |bytes: u32| strip(&web.broker(&format!("limits.bytes = {bytes}\n{OPEN}")), "growing");
    assert_eq!((within(12_504).len(), &*within(12_503)), (25_007, "too_large"));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_tenant_strips_two_pages_at_once_and_the_work_ends_when_its_callers_leave() {
    let web = hostile_web();
    let broker = web.broker(&format!("limits.total_seconds = 3600\n{OPEN}{}", neighbour(&web)));
    let callers: [TcpStream; 4] =
        std::array::from_fn(|_| broker.send("POST /fetch", &call("time").to_string()));
    eventually("two pages to be parsed", || (children(&broker) >= 2).then_some(()));
    let (_, answer) = broker.ask(&format!("POST /fetch\n{NEIGHBOUR}"), &call("plain").to_string());
    assert!(answer.contains("<p>b</p>"), "{answer}");
    eventually("the neighbour's process to end", || (children(&broker) == 2).then_some(()));

    drop(callers);
    eventually("the work to end", || (children(&broker) == 0).then_some(()));
    assert_eq!(strip(&broker, "plain"), "<p>b</p>");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_page_that_would_take_hours_is_given_up_at_the_total_timeout() {
    let web = hostile_web();
    let broker = web.broker(&format!("limits.total_seconds = 1\n{OPEN}"));
    assert_eq!(strip(&broker, "time"), "timeout");
    eventually("the work to end", || (children(&broker) == 0).then_some(()));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_confined_broker_of_a_run_strips_pages_too() {
    let web = hostile_web();
    let run = web.lab.run().arg("--allow-host=http://site.test");
    let script = format!(r#"curl -s "$ENFORCER_BROKER/fetch" -d '{}'"#, call("plain"));
    let answer = Outcome::of(run.command("sh").args(["-c", &script])).succeeded();
    assert!(answer.contains("<p>b</p>"), "{answer}");
}
