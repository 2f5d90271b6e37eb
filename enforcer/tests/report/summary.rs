//! The default view, and the filters.

use super::*;

fn morning() -> Desk {
    let at =
        |time: &str, count: u64| json!({ "time": format!("2026-07-01T{time}Z"), "count": count });
    let other =
        json!({ "workload": "/agents.slice/b.scope", "instance": "00bb", "name": "x.example" });
    Desk::with(log([
        json!({ "time": "2026-07-01T09:00:00Z", "type": "policy", "event": "loaded" }),
        with(attempt(BROKER), at("09:00:01", 1200)),
        with(attempt("deny prohibited_class private tcp 10.0.0.5:22"), at("09:40:00", 3)),
        with(attempt("deny prohibited_class private tcp 10.0.0.5:22"), at("09:39:59.5", 2)),
        with(attempt("would_deny not_allowed public udp [2620:4f:8000::1]:443"), other),
        json!({ "type": "policy", "event": "quarantined", "workload": AGENT }),
        json!({ "type": "policy", "event": "refused", "message": "it is not valid" }),
        json!({ "type": "lost", "count": 40, "other_records": 2, "reason": "sink" }),
    ]))
}

#[test]
fn a_person_sees_what_was_reached_and_what_was_tried() {
    let text = morning().text("report log");
    for words in [
        "2026-07-01 09:00:00 to 2026-07-01 12:00:00 UTC (3h), 8 records",
        "1,200 allowed, 5 denied, 1 would be denied but for audit mode",
        "warning: the log lost 40 decisions and 2 other records (sink 42)",
        "1 quarantined /agents.slice/a.scope",
        "1 refused it is not valid",
        "/agents.slice/a.scope agent 1,200 5",
        "tcp 127.0.0.1:3128 loopback 1,200",
        "5 tcp 10.0.0.5:22 private prohibited_class curl /agents.slice/a.scope Would deny",
        "1 udp [2620:4f:8000::1]:443 (x.example) public not_allowed",
        "Trend, 10m to a row",
        "09:30 0 2 ████████ 0 0 09:40 0 3 ████████████",
    ] {
        assert_says(&text, words);
    }
    assert!(!text.contains("loaded"));
}

#[test]
fn the_trend_adds_up_to_the_totals_over_any_span() {
    let times = ["2026-07-01T12:00:00Z", "1969-01-01T00:00:00Z", "9000-01-01T00:00:00Z"];
    let desk = Desk::with(log(times.map(|time| with(attempt(BROKER), json!({ "time": time })))));
    let trend = desk.json("report")["trend"]["buckets"].as_array().unwrap().clone();
    assert!(trend.len() <= 24);
    assert_eq!(trend.iter().map(|it| it["allow"].as_u64().unwrap()).sum::<u64>(), 3);
}

#[test]
fn a_workload_is_named_by_its_path_its_end_or_its_instance() {
    let desk = morning();
    for name in ["/agents.slice/b.scope", "agents.slice/b.scope/", "b.scope", "00bb"] {
        let totals = &desk.json(&format!("report --workload {name}"))["totals"];
        // The loss names no workload, so it may be this one's.
        assert_eq!(*totals, json!({ "allow": 0, "deny": 0, "would_deny": 1, "lost": 40 }));
    }
    desk.refuses("report --workload .scope", 1, "the log has no workload .scope");
}

#[test]
fn since_takes_an_age_a_date_or_a_time() {
    let now = jiff::Timestamp::now().as_second();
    let aged =
        |minutes: i64| json!({ "time": jiff::Timestamp::from_second(now - 60 * minutes).unwrap() });
    let recent = Desk::with(log([1, 60, 2000, 9000].map(|it| with(attempt(BROKER), aged(it)))));
    for (since, allowed) in [("15m", 1), ("2h", 2), ("3d", 3), ("2001-01-01", 4)] {
        assert_eq!(recent.json(&format!("report --since {since}"))["totals"]["allow"], allowed);
    }
    assert_eq!(morning().json("report --since 2026-07-01T11:40:00+02:00")["totals"]["deny"], 3);
    assert_says(&morning().text("report --since 2026-07-02"), "selects none of 8 records");
    morning().refuses("report --since 01/02/2026", 2, "help: write 15m");
}
