//! The release's policies and logs mean today what they meant to it.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{Call, listed, read, then_and_now};

/// An object may gain fields. All else must be the same.
#[track_caller]
fn assert_kept(then: &Value, now: &Value, place: &str) {
    match (then, now) {
        (Value::Object(then), Value::Object(now)) => {
            for (key, value) in then {
                let place = format!("{place}.{key}");
                assert_kept(value, now.get(key).expect(&place), &place);
            }
        }
        (Value::Array(then), Value::Array(now)) if then.len() == now.len() => {
            for (index, (then, now)) in then.iter().zip(now).enumerate() {
                assert_kept(then, now, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(then, now, "{place}"),
    }
}

fn objects(lines: &str) -> Value {
    lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect()
}

fn assert_same_json(transcript: &str) {
    for (then, now) in then_and_now(transcript) {
        let place = format!("`{}` at ", then.arguments);
        assert_kept(&objects(&then.stdout), &objects(&now.stdout), &place);
    }
}

#[test]
fn check_passes_each_policy_and_lists_every_entry_that_it_did() {
    let calls = then_and_now("check");
    assert_eq!(calls.len(), listed("policies", "toml").len());
    for (then, now) in calls {
        // The first line counts the warnings, of which there may be more.
        let mut words = now.stdout.split([' ', ',', '\n']);
        for line in then.stdout.lines().skip(1) {
            for word in line.split([' ', ',']).filter(|word| !word.is_empty()) {
                assert!(words.any(|it| it == word), "`{line}` is gone from:\n{}", now.stdout);
            }
        }
    }
}

#[test]
fn explain_gives_the_same_verdicts_on_each_policy() {
    assert_same_json("explain");
}

#[test]
fn report_gives_the_same_figures_for_each_log() {
    assert_same_json("report");
}

#[test]
fn report_reads_every_line_of_every_type() {
    let mut types = BTreeSet::new();
    for log in listed("logs", "jsonl") {
        let records = objects(&read(&log));
        let records = records.as_array().unwrap();
        types.extend(records.iter().map(|record| record["type"].as_str().unwrap().to_owned()));
        let report = objects(&Call::today(&format!("report --json {}", log.display())).stdout);
        assert_eq!(report[0]["log"]["records"], records.len(), "{}", log.display());
    }
    let all = ["connection", "dns", "lost", "policy", "rebinding", "request"];
    assert_eq!(Vec::from_iter(types), all);
}
