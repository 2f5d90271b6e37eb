//! A record as log systems want it: named fields, a severity, and one line for a person.
//!
//! All three come from the serialized record, so a new field or type needs nothing here.

use std::fmt::Write;

use anyhow::Result;
use serde_json::{Map, Value};

use linux::text::printable;
use records::Record;

/// What the line leaves to the fields.
const UNSPOKEN: [&str; 7] = ["time", "seq", "host", "type", "event", "instance", "hash"];

/// The numbers are syslog's.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Severity {
    Error = 3,
    Warning = 4,
    Notice = 5,
    Info = 6,
}

pub struct Fields(pub Map<String, Value>);

impl Fields {
    pub fn of(record: &Record<'_>) -> Result<Self> {
        match serde_json::to_value(record)? {
            Value::Object(fields) => Ok(Self(fields)),
            _ => anyhow::bail!("a record is not an object"),
        }
    }

    /// Empty if there is no such text.
    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn severity(&self) -> Severity {
        match (self.text("type"), self.text("verdict"), self.text("event")) {
            (_, _, "refused" | "uncovered" | "proof_failed") => Severity::Error,
            (_, _, "repaired" | "quarantined" | "detached")
            | (_, "deny", _)
            | ("lost" | "rebinding", _, _) => Severity::Warning,
            (_, "would_deny", _) | ("policy", _, _) => Severity::Notice,
            _ => Severity::Info,
        }
    }

    /// One printable line.
    pub fn line(&self) -> String {
        let line = if self.text("type") == "connection" { self.sentence() } else { self.listing() };
        printable(&line).into_owned()
    }

    fn sentence(&self) -> String {
        let text = |name| self.text(name);
        let number = |name| self.0.get(name).and_then(Value::as_u64);
        let target = match (text("address"), number("port")) {
            (_, None) => "socket".to_owned(),
            (address, Some(port)) if address.contains(':') => format!("to [{address}]:{port}"),
            (address, Some(port)) => format!("to {address}:{port}"),
        };
        let mut line =
            format!("{} {} {target} ({})", text("verdict"), text("protocol"), text("reason"));
        if let Some(pid) = number("pid") {
            let _ = write!(line, " from {}[{pid}]", text("comm"));
        }
        let _ = write!(line, " in {}", text("workload"));
        if let Some(count @ 2..) = number("count") {
            let _ = write!(line, ", {count} times");
        }
        line
    }

    fn listing(&self) -> String {
        let mut line = [self.text("type"), self.text("event")].join(" ").trim_end().to_owned();
        for (name, value) in self.0.iter().filter(|(name, _)| !UNSPOKEN.contains(&name.as_str())) {
            let _ = write!(line, " {name}={value}");
        }
        line
    }
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::json;

    use super::*;

    pub fn fields(record: Value) -> Fields {
        Fields(serde_json::from_value(record).expect("an object"))
    }

    #[test]
    fn a_decision_reads_as_one_line() {
        let denial = fields(json!({
            "type": "connection", "verdict": "would_deny", "reason": "not_allowed", "count": 3,
            "protocol": "tcp", "address": "2001:db8::1", "port": 443,
            "comm": "a\nb", "pid": 7, "workload": "/agents/a",
        }));
        let line =
            r"would_deny tcp to [2001:db8::1]:443 (not_allowed) from a\nb[7] in /agents/a, 3 times";
        assert_eq!((denial.line().as_str(), denial.severity()), (line, Severity::Notice));
    }

    #[test]
    fn a_type_that_is_not_known_here_is_listed() {
        let novel = fields(json!({ "type": "novel", "seq": 1, "names": ["a\u{9b}"] }));
        assert_eq!(novel.line(), r#"novel names=["a\u{9b}"]"#);
        assert_eq!(novel.severity(), Severity::Info);
    }
}
