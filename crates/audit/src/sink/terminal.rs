//! Tells the person at the terminal about each denial of `run`, in one line with a hint.

use std::collections::HashSet;

use anyhow::Result;
use enforcer_common::{Class, Reason, Verdict};

use super::{Sink, SinkKind};
use linux::text::printable;
use records::{
    Body, Code, Connection, Decision, Protocol, Rebinding, RebindingKind, Record, RequestReason,
};
use tracing::info;

/// A scan must not bury the command's own output.
const MAX_LINES: usize = 100;

/// Prints each distinct denial once.
#[derive(Default)]
pub struct Terminal {
    shown: HashSet<String>,
    unshown: u64,
}

impl Sink for Terminal {
    fn kind(&self) -> SinkKind {
        SinkKind::Terminal
    }

    fn write(&mut self, records: &[Record<'_>]) -> Result<usize> {
        for record in records {
            let line = match record.body {
                Body::Connection(connection) if connection.verdict != Verdict::ALLOW => {
                    self.line(connection)
                }
                Body::Rebinding(alarm) => self.alarm(alarm),
                Body::Request(request) if request.is_denial() => self.refusal(&request.decision),
                _ => None,
            };
            line.inspect(|line| info!("{line}"));
        }
        Ok(records.len())
    }

    fn close(&mut self) {
        if self.unshown > 0 {
            info!("{} more denials, not shown; --log FILE keeps them all", self.unshown);
        }
    }
}

impl Terminal {
    fn alarm(&mut self, alarm: &Rebinding) -> Option<String> {
        let (Rebinding { name, class, .. }, address) = (alarm, alarm.address?);
        let how = match (alarm.kind.known(), alarm.previous) {
            (Some(RebindingKind::Flip), Some(previous)) => {
                format!("was {previous} (public), and is now")
            }
            (_, Some(previous)) => format!("is both {previous} (public) and"),
            _ => "is not in `internal_domains`, but is".into(),
        };
        let line = format!("DNS rebinding: {} {how} {address} ({class})", printable(name));
        (self.shown.len() < MAX_LINES && self.shown.insert(line.clone())).then_some(line)
    }

    fn refusal(&mut self, refused: &Decision) -> Option<String> {
        use RequestReason::{HostNotAllowed, PlainHttp, PortNotAllowed};
        let cause = refused.message.as_deref().unwrap_or(&refused.reason);
        let mut line = format!(
            "the broker refused {} {}: {cause}",
            refused.method,
            refused.name.as_deref().unwrap_or("a call")
        );
        if let (Some(name), Some(port)) = (&refused.name, refused.port)
            && matches!(refused.reason.known(), Some(HostNotAllowed | PortNotAllowed | PlainHttp))
        {
            line += &match port {
                443 => format!("; hint: --allow-host {name} opens it"),
                80 => format!("; hint: --allow-host http://{name} opens it"),
                _ => format!("; hint: --allow-host {name}:{port} opens it, for HTTPS"),
            };
        }
        let is_new = self.shown.len() < MAX_LINES && self.shown.insert(line.clone());
        self.unshown += u64::from(!is_new);
        is_new.then(|| printable(&line).into_owned())
    }

    fn line(&mut self, denial: &Connection) -> Option<String> {
        let what = match denial.target() {
            Some(target) => format!("{} to {target}", denial.protocol),
            None => format!("a socket of type {}", denial.protocol),
        };
        if self.shown.len() >= MAX_LINES || !self.shown.insert(what.clone()) {
            self.unshown += denial.count;
            return None;
        }
        self.unshown += denial.count - 1;
        let verb = if denial.verdict == Verdict::DENY { "denied" } else { "would deny" };
        let name = denial.name.as_deref().map(printable);
        let about: Vec<_> = denial.class.iter().map(Code::as_str).chain(name.as_deref()).collect();
        let class =
            if about.is_empty() { String::new() } else { format!(" ({})", about.join(", ")) };
        let who = denial.comm.as_deref().zip(denial.pid);
        let who = who.map(|(comm, pid)| format!(" from {}[{pid}]", printable(comm)));
        let (who, hint) = (who.unwrap_or_default(), hint(denial));
        Some(format!("{verb} {what}{class}{who}; hint: {hint}"))
    }
}

fn hint(denial: &Connection) -> String {
    let Some(target) = denial.target().filter(|_| denial.reason != Reason::SOCKET_TYPE) else {
        return "only TCP and UDP sockets can be used".into();
    };
    let udp = if denial.protocol == Protocol::Udp { "/udp" } else { "" };
    match (denial.reason.known(), denial.known_class()) {
        (Some(Reason::QUARANTINE), _) => {
            "this run is quarantined; `enforcer release` lets it back".into()
        }
        (Some(Reason::DENY_RULE), _) => {
            format!("the policy's `deny` has {}", denial.rule.as_deref().unwrap_or("it"))
        }
        (Some(Reason::IP_OPTIONS), _) => {
            "packets with IP options or routing headers are dropped".into()
        }
        (Some(Reason::NO_POLICY), _) => "the policy's table is missing from the kernel".into(),
        _ if denial.rebinding.is_some() => {
            "a name led here from outside, as in DNS rebinding".into()
        }
        (_, Some(Class::UNSPECIFIED)) => {
            "this address never opens; connect to 127.0.0.1 or ::1".into()
        }
        // The C library does this to sort the addresses of a name, and sends nothing.
        _ if target.port() == 0 => "only a route check, which programs do without".into(),
        _ if target.port() == 53 => {
            format!("let the broker look names up, or add --resolver {}", target.ip())
        }
        (_, Some(Class::METADATA)) => {
            "this is a cloud metadata service, which hands out credentials".into()
        }
        (_, Some(Class::LOOPBACK)) => {
            format!("add --own-loopback for its own servers, or --allow {target}{udp}")
        }
        (_, Some(Class::PUBLIC)) => format!("go through the broker, or add --allow {target}{udp}"),
        _ => format!("this address is internal; --allow {target}{udp} opens it"),
    }
}
