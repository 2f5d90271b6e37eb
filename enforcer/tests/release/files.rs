//! The release's policies and logs mean today what they meant to it.

use std::collections::BTreeSet;

use serde_json::{Value, json};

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

/// `is_exempt` picks the objects of a call whose meaning has changed on purpose.
fn assert_same_json(transcript: &str, is_exempt: impl Fn(&Call, &Value) -> bool) {
    for (then, now) in then_and_now(transcript) {
        let place = format!("`{}` at ", then.arguments);
        let mut expected = objects(&then.stdout);
        let exempt = expected.as_array_mut().unwrap().iter_mut().filter(|it| is_exempt(&then, it));
        exempt.for_each(|object| *object = json!({}));
        assert_kept(&expected, &objects(&now.stdout), &place);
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
            // Host rules now work everywhere, so their heading has changed.
            let line = line.strip_prefix("  under run").unwrap_or(line);
            for word in line.split([' ', ',']).filter(|word| !word.is_empty()) {
                assert!(words.any(|it| it == word), "`{line}` is gone from:\n{}", now.stdout);
            }
        }
    }
}

#[test]
fn explain_gives_the_same_verdicts_on_each_policy() {
    // This address is a host rule. Only a proxy's client could reach it then, and any can now.
    assert_same_json("explain", |call, answer| {
        call.arguments.contains("--profile coder")
            && (answer["address"] == "10.0.0.5" && answer["port"] == 443)
            && answer["protocol"] == "tcp"
    });
}

#[test]
fn report_gives_the_same_figures_for_each_log() {
    assert_same_json("report", |_, _| false);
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
