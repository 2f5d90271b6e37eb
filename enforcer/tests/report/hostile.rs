//! Whatever a log holds stays text, in every mode.

use super::*;

const NAME: &str = "\"'\n]x=1\x1b[2J\u{9b}\u{202e}\x7f\0@";
const SHOWN: &str = "]x=1\\u{1b}[2J\\u{9b}\\u{202e}\\u{7f}\\0\u{fffd}";

/// Each free field holds the name, with a byte that is not UTF-8 in place of its `@`.
fn desk() -> Desk {
    let fields = |keys: &[&str]| keys.iter().map(|&key| (key, NAME)).collect::<Value>();
    let site = || attempt("would_deny not_allowed public tcp 8.8.8.8:443");
    let by_broker = |kind| json!({ "type": kind, "verdict": "would_deny", "profile": "agent" });
    let text = log([
        with(with(site(), json!({ "count": 2 })), fields(&["comm", "name", "workload"])),
        with(site(), fields(&["profile", "class", "reason", "protocol", "host", NAME])),
        with(json!({ "type": "policy" }), fields(&["event", "message", "workload"])),
        with(json!({ "type": "lost" }), fields(&["reason"])),
        with(by_broker("request"), fields(&["name", "method", "carries", "class", "comm"])),
        with(by_broker("dns"), fields(&["name", "query_type", "workload", "comm"])),
        with(by_broker("dns"), fields(&["name", "reason"])),
    ]);
    let bytes: Vec<_> = text.bytes().map(|byte| if byte == b'@' { 0xff } else { byte }).collect();
    Desk::with(bytes).and("new", "version = 1\n[profiles.agent]")
}

#[track_caller]
fn assert_inert(text: &str) {
    assert!(!text.contains(|c: char| c.is_control() && c != '\n' || c == '\u{202e}'), "{text:?}");
    assert!(!text.contains("\n]x"), "{text}");
}

#[test]
fn names_stay_text_for_a_person() {
    for mode in ["", " --follow", " --against new", " --suggest"] {
        let printed = desk().call(&format!("report{mode}"));
        assert_inert(&printed.stderr);
        assert_inert(&printed.stdout);
        assert_says(&printed.stdout, SHOWN);
    }
}

#[test]
fn names_stay_text_even_once_json_is_decoded() {
    for (mode, pointer) in [
        ("", "/would_deny/rows/0/comm"),
        (" --follow", "/comm"),
        (" --against new", "/changes/2/rows/0/comm"),
    ] {
        let text = desk().text(&format!("report{mode} --json"));
        assert_inert(&text);
        let first: Value = serde_json::from_str(text.lines().next().unwrap()).unwrap();
        assert_eq!(first.pointer(pointer).unwrap(), &format!("\"'\\n{SHOWN}"), "{mode}");
    }
}

#[test]
fn names_add_nothing_to_a_suggested_policy() {
    let desk = desk();
    let policy = policy::parse(desk.text("report --suggest").as_bytes()).ok().unwrap().policy;
    let shape = policy.profiles.iter().map(|it| (&*it.name, it.cgroups.len(), it.allow.len()));
    assert_eq!(shape.collect::<Vec<_>>(), [("unnamed-1", 1, 0), ("agent", 0, 1)]);
}
