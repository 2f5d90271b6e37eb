//! The default view, `--follow` and incidents, in names.

use super::*;

fn desk() -> Desk {
    let records = [
        attempt(DNS),
        named("web.example", "allow redirected public tcp 8.8.8.8:443"),
        request("allow allow_rule tls web.example 443"),
        request("would_deny host_not_allowed tcp git.example 22"),
        lookup("allow allow_rule web.example 8.8.8.8 public"),
        with(lookup("deny host_not_allowed refused.example"), json!({ "comm": "ssh" })),
        lookup("deny incidental web.example.search.example"),
        json!({ "type": "policy", "event": "broker_restarted", "message": "it was killed" }),
        json!({ "type": "lost", "count": 0, "other_records": 3, "reason": "broker_full" }),
    ];
    Desk::with(log(records.into_iter().chain(noise())))
}

#[test]
fn the_summary_names_what_the_broker_allowed_and_refused() {
    let text = desk().text("report log");
    for words in [
        "not counting 2 route checks that sent nothing",
        "the broker allowed 1 request, and refused 0; it let 1 more through in audit or learn mode",
        "the broker allowed 1 look-up, and refused 1",
        "(broker_full 3)",
        "broker_restarted it was killed",
        "udp 10.0.0.2:53 via the broker",
        "tcp 8.8.8.8:443 (web.example) via the broker",
        "1 would_deny CONNECT git.example:22 (tcp) host_not_allowed curl /agents.slice/a.scope",
        "1 deny refused.example host_not_allowed ssh /agents.slice/a.scope",
        "tcp 8.8.7.3:41000 public unvouched",
    ] {
        assert_says(&text, words);
    }
    assert!(["search", "8.8.7.1", "8.8.7.2"].iter().all(|absent| !text.contains(absent)), "{text}");
    let totals = json!({ "allow": 1, "deny": 0, "would_deny": 1, "failed": 0 });
    assert_eq!(desk().json("report")["request_totals"], totals);
}

#[test]
fn refused_names_count_as_denials_and_route_checks_do_not() {
    let route_check =
        with(attempt("deny not_allowed public udp 8.8.8.8:0"), json!({ "route_check": true }));
    let report = Desk::with(log([
        with(route_check, json!({ "count": 10 })),
        attempt("deny not_allowed public tcp 8.8.8.8:25"),
        lookup("deny host_not_allowed refused.example"),
        lookup("deny incidental web.example.search.example"),
        request("deny host_not_allowed tls other.example 443"),
    ]))
    .json("report");
    assert_eq!((&report["totals"]["deny"], &report["route_checks"]), (&json!(1), &json!(10)));
    assert_eq!(report["workloads"]["rows"][0]["deny"], 3);
    assert_eq!(report["trend"]["buckets"][0]["deny"], 3);
}

#[test]
fn a_request_that_reached_nothing_counts_as_failed() {
    let text = Desk::with(log([
        failed("allow upstream_refused tcp git.example 22"),
        failed("would_deny unreachable tls typo.example 443"),
        request("allow timeout tls slow.example 443"),
        lookup("allow unreachable web.example"),
    ]))
    .text("report");
    assert_says(&text, "allowed 1 request, and refused 0; 2 more failed");
    assert_says(&text, "allowed 0 look-ups, and refused 0; 1 more failed");
}

#[test]
fn follow_gives_the_name_the_process_and_the_reason() {
    let text = desk().text("report --follow");
    for words in [
        "would_deny CONNECT git.example:22 at the broker: host_not_allowed, tcp by curl[7] in /agents",
        "deny look-up A refused.example at the broker: host_not_allowed by ssh in /agents",
        "dns web.example: 8.8.8.8 in /agents",
        "dns web.example.search.example: incidental in /agents",
        "a.scope (a route check, which sends nothing)",
    ] {
        assert_says(&text, words);
    }
}

#[test]
fn an_incident_shows_what_the_broker_did_about_it() {
    let alarm = json!({
        "type": "rebinding", "kind": "internal", "name": "a.example", "address": "10.0.0.5",
        "class": "private", "workload": AGENT, "instance": "00aa",
    });
    let redirected = named("a.example", "allow redirected public tcp 8.8.8.8:443");
    let desk = Desk::with(log([
        alarm,
        with(redirected, json!({ "rebinding": true })),
        request("deny prohibited_class tls a.example 443 10.0.0.5 private"),
        request("deny prohibited_class tls b.example 443 10.0.0.5 private"),
    ]));
    let text = desk.text("report log");
    assert_says(&text, "curl[7] tried tcp 8.8.8.8:443: sent to the broker");
    assert_says(&text, "curl[7] tried tls 10.0.0.5:443: refused by the broker");
    assert_eq!(text.matches("DNS rebinding").count(), 1, "{text}");
}
