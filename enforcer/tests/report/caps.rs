//! A scan fills the tables, and costs nobody else a row.

use super::*;

#[test]
fn a_scan_is_capped_while_totals_and_other_rows_stay_exact() {
    let by_scanner = |words: &str| {
        with(attempt(words), json!({ "workload": "/agents.slice/scan.scope", "count": 2 }))
    };
    let probe = |port| by_scanner(&format!("deny prohibited_class private tcp 10.0.0.1:{port}"));
    let quiet = attempt("deny prohibited_class private tcp 10.9.9.9:5432");
    let hidden = by_scanner("deny prohibited_class link_local tcp 169.254.77.7:80");
    let records = [quiet, hidden].into_iter().chain((1..=40_000).map(probe));
    let desk = Desk::with(log(records));

    let report = desk.json("report");
    assert_eq!(report["totals"]["deny"], 80_003);
    let denied = &report["denied"];
    let kept = denied["rows"].as_array().unwrap().iter().map(|it| it["count"].as_u64().unwrap());
    assert_eq!(kept.sum::<u64>() + denied["uncounted"].as_u64().unwrap(), 80_003);

    let text = desk.text("report");
    assert_says(&text, "too many distinct denials to keep");
    assert_says(&text, "80,001 deny prohibited_class private");
    assert_says(&text, "1 tcp 10.9.9.9:5432 private prohibited_class");
    assert_says(&text, "2 tcp 169.254.77.7:80 link_local prohibited_class");
    assert!(text.lines().count() < 50);
}

#[test]
fn a_scan_shows_among_many_workloads_with_heavier_rows() {
    let tried = |port: u16| attempt(&format!("deny prohibited_class private tcp 10.0.0.1:{port}"));
    let others =
        (0..20).map(|n| with(tried(22), json!({ "workload": format!("/{n}"), "count": 5 })));
    let text = Desk::with(log(others.chain((1..100).map(tried)))).text("report");
    assert_says(&text, "1 tcp 10.0.0.1:1 private prohibited_class curl /agents.slice/a.scope");
}

#[test]
fn a_log_that_is_all_gaps_says_that_the_check_stopped() {
    let record = |n: u64| json!({ "type": "other", "seq": 2 * n });
    let text = Desk::with(log((1..70_000).map(record))).text("report");
    assert_says(&text, "in 65,535 gaps");
    assert_says(&text, "too often for all of it to be checked");
}

#[test]
fn one_row_too_many_caps_its_table_and_leaves_the_totals_exact() {
    let visit = |n: u32| {
        let attempt = attempt(&format!("allow allow_rule public tcp 8.8.8.8:{}", n + 1));
        with(attempt, json!({ "workload": format!("/w{n}") }))
    };
    let request =
        |n: u32| json!({ "type": "request", "verdict": "allow", "name": format!("n{n}") });
    let alarm =
        |n: u32| json!({ "type": "rebinding", "name": format!("n{n}"), "address": "10.0.0.5" });
    let event =
        |n: u32| json!({ "type": "policy", "event": "revoked", "workload": format!("/w{n}") });
    let many = (0..=32_768).flat_map(|n| [visit(n), request(n)]);
    let few = (0..=4096).flat_map(|n| [alarm(n), event(n)]);
    let report = Desk::with(log(many.chain(few))).json("report --top 1");
    assert_eq!(report["totals"]["allow"], 32_769);
    for table in ["workloads", "destinations", "requests", "rebindings", "events"] {
        assert_eq!(report[table]["capped"], true, "{table}");
    }
}

#[test]
fn a_line_one_byte_too_long_is_skipped_and_a_long_name_is_cut() {
    let line = log([with(attempt(BROKER), json!({ "name": "n".repeat(513) }))]);
    let padded = |bytes: usize| " ".repeat(bytes - line.len()) + &line;
    let report = Desk::with(padded(1 << 20) + &padded((1 << 20) + 1)).json("report");
    assert_eq!([&report["log"]["records"], &report["log"]["unreadable_lines"]], [1, 1]);
    assert_eq!(report["destinations"]["rows"][0]["name"], "n".repeat(512) + "…");
}
