//! Logs as they turn up: joined, cut short, damaged, compressed, or from a later version.

use super::*;

#[test]
fn a_bom_crlf_blank_lines_and_standard_input_change_nothing() {
    let plain = log([attempt(BROKER), attempt(BROKER)]);
    let saved = format!("\u{feff}{}", plain.replace('\n', "\r\n\r\n").trim_end());
    let desk = Desk::with(saved).and("plain", plain);
    for words in ["report", "report -", "report log"] {
        assert_eq!(desk.json(words), desk.json("report plain"));
    }
}

#[test]
fn bad_lines_are_counted_and_the_first_is_placed() {
    let whole = log(vec![attempt(BROKER); 3]);
    let lines: Vec<_> = whole.lines().collect();
    let long = "x".repeat(3 << 20);
    let desk = Desk::with([lines[0], "oops", &long, lines[1], &lines[2][..40]].join("\n"));
    let text = desk.text("report log");
    assert_says(&text, "2 allowed");
    assert_says(&text, "skipped 2 unreadable lines; the first is log:2");
    assert_says(&text, "skipped 1 torn last line; the first is log:5");
}

#[test]
fn unknown_types_and_fields_are_ignored() {
    let report = Desk::with(log([
        with(attempt(BROKER), json!({ "gadget": { "name": "p" } })),
        json!({ "type": "future", "count": "many", "port": [1] }),
        with(attempt(BROKER), json!({ "type": "request" })),
        attempt(BROKER),
    ]))
    .json("report");
    assert_eq!(report["totals"]["allow"], 2);
    assert_eq!(report["log"]["unreadable_lines"], 0);
    assert_eq!(report["log"]["numbering"]["gap_count"], 0);
}

#[test]
fn what_is_not_a_log_is_refused_with_the_cause() {
    let desk = Desk::with("").and("log.gz", b"\x1f\x8b\x08\0\n").and("policy", "version = 1\n");
    desk.refuses("report log.gz", 1, "log.gz: it is compressed with gzip");
    desk.refuses("report --follow log.gz", 1, "zcat -f LOG… | enforcer report");
    desk.refuses("report policy", 1, "policy:1 is not one");
    Desk::with("one unended line").refuses("report", 1, "stdin:1 is not one");
    desk.refuses("report absent", 1, "cannot read absent: No such file");
    desk.refuses("report .", 1, "cannot read .: Is a directory");
    assert_eq!(desk.text("report log"), "The log has no records.\n");
}

#[test]
fn a_reader_that_leaves_early_is_no_error() {
    let (_, closed) = std::io::pipe().unwrap();
    let desk = Desk::with(log([attempt(BROKER)]));
    assert!(desk.command("report --json").stdout(closed).status().unwrap().success());
}
