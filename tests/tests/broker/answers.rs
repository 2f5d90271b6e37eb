//! `POST /redact`, and tools whose results pass through it.

use std::io::Read;

use enforcer_tests::broker::Broker;
use enforcer_tests::{Lab, succeed};
use serde_json::json;

use crate::support::gist;

const CONFIG: &str =
    "redact = { key_file = 'key', disable = ['phone'], rules.case = 'CASE-[0-9]+' }
[tenants.one.tools]
plain = { file = 'read', allowed_paths = ['.'] }
clean = { file = 'read', allowed_paths = ['.'], redact = true }";
const PYTHON: &str = "import hmac, sys
print(hmac.new(b'0123456789abcdef', sys.argv[1].encode(), 'sha256').hexdigest(), end='')";

/// The head and the body of a reply, whose checksum must be Python's. That is returned too.
fn signed(lab: &Lab, broker: &Broker, head: &str, body: &str) -> [String; 3] {
    let mut reply = String::new();
    broker.send(head, body).read_to_string(&mut reply).unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    let checksum = succeed(lab.command("/usr/bin/python3").args(["-c", PYTHON, body]));
    let head = head.to_lowercase();
    assert!(head.contains(&format!("\nx-sanitize-checksum: {}\r", checksum.trim())), "{head}");
    [head, body.to_owned(), checksum.trim().to_owned()]
}

fn start() -> (Lab, Broker) {
    let lab = Lab::new();
    lab.write("key", "\u{feff}0123456789abcdef\r\n");
    let broker = Broker::start(&lab, CONFIG);
    (lab, broker)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn every_reply_is_signed_and_logged_and_no_record_holds_a_secret() {
    let (lab, broker) = start();
    let dump = "q7ZpW2xLk9RvT4bNc8YmH3sJd6FgA1eU ".repeat(5);
    let cases = [
        (
            "POST /redact",
            "寄给ann@example.com，CASE-7，13812345678",
            "200",
            "寄给[REDACTED:email]，[REDACTED:case]，13812345678",
        ),
        ("POST /redact", &dump, "200", "This answer was withheld"),
        ("POST /redact", "ann@example.com\0", "415", "the answer is binary"),
        ("POST /redact\nAuthorization: Bearer wrong", "ann@example.com", "401", "unauthenticated"),
    ];
    let replies = cases.map(|(head, body, status, expected)| {
        let [head, body, checksum] = signed(&lab, &broker, head, body);
        assert!(head[9..].starts_with(status) && body.contains(expected), "{head}\n{body}");
        assert_eq!(head.contains("x-sanitize-result: withheld"), body.contains("withheld"));
        checksum
    });
    let records = broker.stop();
    let column = |field| Vec::from_iter(records.0.iter().map(|it| it.text(field).unwrap()));
    assert_eq!(column("checksum"), replies);
    assert_eq!(column("reason"), ["allow_rule", "withheld", "binary", "unauthenticated"]);
    assert_eq!(records.0[0].0["redactions"], json!({ "case": 1, "email": 1 }));
    for secret in ["ann@", "CASE-7", "q7Zp", "0123456789abcdef"] {
        assert!(!format!("{records:?}").contains(secret), "{secret}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_tools_result_is_redacted_only_where_that_was_asked_for() {
    let (lab, broker) = start();
    let (text, path) = (r#"{"host": "10.0.0.5"}"#, json!({ "path": "hosts.json" }));
    lab.write("hosts.json", text);
    assert_eq!(gist(&broker.call("/tools/plain", path.clone())), text);
    let [_, body, _] = signed(&lab, &broker, "POST /tools/clean", &path.to_string());
    assert_eq!(gist(&body.parse().unwrap()), r#"{"host": "[REDACTED:private_address]"}"#);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn without_a_key_nothing_passes() {
    let lab = Lab::new();
    let (status, body) = Broker::start(&lab, "[tenants.one]").ask("POST /redact", "an answer");
    assert!(status == 400 && body.contains("no [redact] table"), "{body}");
}
