//! The records that look-ups, tunnels and denied calls must leave, each under its own workload.

use std::collections::BTreeMap;
use std::time::Instant;

use enforcer_tests::{Daemon, Record, STEP_TIMEOUT, eventually};

/// How often the log must hold each record, as [`describe`] gives it.
#[derive(Default)]
pub struct ExpectedLog(BTreeMap<String, u64>);

impl ExpectedLog {
    pub fn must_have(&mut self, record: String) {
        *self.0.entry(record).or_default() += 1;
    }

    /// Waits for the records of these types that are due. Any record that is not due is a failure.
    pub fn compare(&self, daemon: &Daemon, kinds: &[&str]) {
        let deadline = Instant::now() + STEP_TIMEOUT / 2;
        eventually("the records of every step", || {
            let mut due = self.0.clone();
            for record in &daemon.records().0 {
                let Some(text) = describe(record) else { continue };
                let left = due.entry(text).or_default();
                let fewer = left.checked_sub(record.number("count").unwrap_or(1));
                *left = fewer.unwrap_or_else(|| panic!("no step should have left {record:?}"));
            }
            due.retain(|text, left| *left > 0 && kinds.iter().any(|kind| text.starts_with(kind)));
            assert!(due.is_empty() || Instant::now() < deadline, "these left no record: {due:#?}");
            due.is_empty().then_some(())
        });
    }
}

/// Such as `dns /n/0/x allow a.one.test`, `request /n/0/x allow a.one.test:7001` or
/// `connection /n/0/x deny 10.0.0.5:7001`.
fn describe(record: &Record) -> Option<String> {
    let (kind, verdict) = (record.text("type")?, record.text("verdict")?);
    let subject = match kind {
        "dns" => record.text("name")?.to_owned(),
        "request" if verdict == "deny" => record.number("port")?.to_string(),
        "request" => format!("{}:{}", record.text("name")?, record.number("port")?),
        // The other model checks the records of packets, and of calls that are allowed.
        "connection" if verdict == "deny" && record.number("pid").is_some() => {
            record.destination()?.to_string()
        }
        _ => return None,
    };
    Some(format!("{kind} {} {verdict} {subject}", record.text("workload").unwrap_or_default()))
}
