//! Turns the requests that a command made of its broker into `allow_hosts`.
//!
//! Each entry is one host, on one scheme and port. A name from the log is never read as a pattern.

use std::collections::BTreeSet;
use std::fmt::{self, Write};
use std::net::IpAddr;

use enforcer_common::Verdict;
use policy::{Hosts, Site};
use records::{RequestReason, Via};
use toml_writer::ToTomlValue;

use super::write::MAX_COMMENTED;
use crate::counters::Row;
use crate::line::Line;
use crate::words::{Name, amount};

/// The refusals that another entry would have prevented.
const FIXED_BY_A_RULE: [RequestReason; 4] = [
    RequestReason::HostNotAllowed,
    RequestReason::PortNotAllowed,
    RequestReason::PlainHttp,
    RequestReason::Scheme,
];

#[derive(Clone, Copy, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Outcome {
    Allowed,
    /// It was fetched from an unusual port, and a record has no scheme.
    SchemeUnknown,
    Refused,
}

#[derive(Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct BrokerRequest {
    pub profile: Name,
    pub outcome: Outcome,
    /// As `allow_hosts` takes it.
    site: String,
}

impl BrokerRequest {
    /// `None` unless the record is of a request for a well-formed host.
    pub fn of(line: &Line) -> Option<Self> {
        let request = line.request()?;
        let (verdict, port) = (request.verdict.known()?, request.port.filter(|&port| port != 0)?);
        let plain = match (request.via.known()?, &*request.method, port) {
            (Via::Proxy, "CONNECT", _) | (Via::Proxy | Via::Fetch, _, 443) => Some(false),
            (Via::Proxy, ..) | (Via::Fetch, _, 80) => Some(true),
            (Via::Fetch, ..) => None,
            _ => return None,
        };
        let outcome = match (verdict, plain) {
            (Verdict::ALLOW, Some(_)) => Outcome::Allowed,
            (Verdict::ALLOW, None) => Outcome::SchemeUnknown,
            _ if FIXED_BY_A_RULE.contains(&request.reason.known()?) => Outcome::Refused,
            _ => return None,
        };
        let site = Site {
            hosts: host(request.name.as_ref()?)?,
            port,
            plain: plain.unwrap_or(false),
            any_protocol: false,
        };
        Some(Self { profile: Name::new(line.profile()), outcome, site: site.to_string() })
    }
}

/// Takes only the form in which the broker records a host.
fn host(text: &str) -> Option<Hosts> {
    let address = match text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(inside) => inside.parse().map(IpAddr::V6),
        None => text.parse().map(IpAddr::V4),
    };
    let name = || policy::host_name(text).filter(|name| name == text).map(Hosts::Name);
    address.ok().map(Hosts::Address).or_else(name)
}

/// `requests` are the busiest first.
pub fn write(out: &mut String, requests: &[Row<BrokerRequest>]) -> fmt::Result {
    let having = |outcome| requests.iter().filter(move |row| row.key.outcome == outcome);
    let entry = |row: &Row<BrokerRequest>| {
        format!("{}, # {}", row.key.site.to_toml_value(), amount(row.count, "request"))
    };
    let allowed: BTreeSet<_> = having(Outcome::Allowed).map(|row| &row.key.site).collect();
    let mut lines: Vec<_> = having(Outcome::Allowed).map(entry).collect();
    lines.sort_unstable();
    for (outcome, why) in [
        (Outcome::SchemeUnknown, "the log has no scheme; put `http://` first for plain HTTP"),
        (Outcome::Refused, "the broker refused them"),
    ] {
        let closed: Vec<_> =
            having(outcome).filter(|row| !allowed.contains(&row.key.site)).collect();
        if !closed.is_empty() {
            lines.push(format!("# Left closed, {why}:"));
        }
        lines.extend(closed.iter().take(MAX_COMMENTED).map(|row| format!("# {}", entry(row))));
        if let more @ 1.. = closed.len().saturating_sub(MAX_COMMENTED) {
            lines.push(format!("# and {}", amount(more as u64, "other site")));
        }
    }
    if lines.is_empty() {
        return Ok(());
    }
    writeln!(out, "allow_hosts = [\n    {}\n]", lines.join("\n    "))
}
