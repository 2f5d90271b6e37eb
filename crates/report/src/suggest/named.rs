//! Restates as sites the connections that a workload made itself, where the log has their names.
//!
//! A policy of addresses is of use only with a resolver, and it breaks when a site moves. So a name
//! takes the place of its address unless the profile had DNS of its own. This opens no connection
//! that an address rule would not have: what was denied or prohibited stays a comment.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use enforcer_common::{Class, TCP};
use policy::{Network, Wire};
use url::Host;

use super::hosts::{Outcome, SiteUse, is_made_up};
use super::{RecordedProfile, Treatment, Use};
use crate::counters::Row;
use crate::sites;

const DNS_PORT: u16 = 53;
/// The ports on which a site can be taken to speak TLS.
const TLS_PORTS: [u16; 2] = [443, 8443];

pub fn restate(seen: &mut RecordedProfile) {
    set_aside_datagrams(seen);
    let had_broker = seen.requests.len() + seen.lookups.len() > 0;
    let had_own_dns = seen.uses.iter().any(|Row { key, .. }| {
        key.treatment == Treatment::Resolver
            || key.treatment == Treatment::Open && key.target.port() == DNS_PORT
    });
    let denied = seen.uses.iter().filter(|row| row.key.treatment == Treatment::DenyRule);
    let denied: BTreeSet<_> = denied.map(|row| row.key.target).collect();
    let internal_names = internal_names(seen);

    let mut sites = Vec::new();
    seen.uses.retain(|Row { key, count, first, last, .. }| {
        let is_prohibited = matches!(key.treatment, Treatment::Prohibited(_));
        let is_made_up = had_broker && is_prohibited && is_made_up(key.target.ip());
        let host = name(key).or_else(|| internal_names.get(&key.target.ip()).cloned());
        let (outcome, internal) = match key.treatment {
            _ if is_made_up => (Outcome::Refused, None),
            _ if had_own_dns || denied.contains(&key.target) => return true,
            Treatment::Audited => (Outcome::Allowed, None),
            Treatment::Prohibited(class) if may_be_named(class) => {
                (Outcome::Internal, Some(key.target.ip()))
            }
            _ => return true,
        };
        let Some(host) = host.filter(|_| key.protocol == TCP && key.target.port() != DNS_PORT)
        else {
            return !is_made_up;
        };
        let (profile, port) = (key.profile.clone(), key.target.port());
        let key = SiteUse { profile, outcome, host, port, carries: wire(port).into(), internal };
        sites.push(Row { key, value: (), count: *count, first: *first, last: *last });
        false
    });
    if !sites.is_empty() && !had_own_dns {
        // The broker answers in place of the servers that audit mode let it ask.
        seen.uses.retain(|Row { key, .. }| {
            key.target.port() != DNS_PORT
                || !matches!(key.treatment, Treatment::Audited | Treatment::Prohibited(_))
        });
        seen.lookups.append(&mut seen.observed_lookups);
    }
    seen.named_attempts = sites;
}

/// A connection's record has no protocol, so an unusual port takes any.
pub fn wire(port: u16) -> Wire {
    match Wire::usual_on(port) {
        Wire::Tls if !TLS_PORTS.contains(&port) => Wire::Tcp,
        usual => usual,
    }
}

fn name(key: &Use) -> Option<Host> {
    sites::host(key.name.verbatim()?).filter(|host| matches!(host, Host::Domain(_)))
}

fn may_be_named(class: Class) -> bool {
    class != Class::LOOPBACK && !Network::NEVER.contains(&class)
}

/// The internal addresses that look-ups found, each with its busiest name.
fn internal_names(seen: &RecordedProfile) -> BTreeMap<IpAddr, Host> {
    let lookups = seen.lookups.iter().rev().map(|row| &row.key);
    lookups.filter_map(|found| Some((found.internal?, Host::Domain(found.name.clone())))).collect()
}

/// UDP to a web site, or to the very port that TCP went to, is QUIC or the C library's way to sort
/// addresses. The client works without either.
fn set_aside_datagrams(seen: &mut RecordedProfile) {
    let streams = seen.uses.iter().filter(|row| row.key.protocol == TCP);
    let streams: BTreeSet<_> =
        streams.filter_map(|row| Some((name(&row.key)?, row.key.target.port()))).collect();
    for Row { key, .. } in &mut seen.uses {
        let port = key.target.port();
        let is_beside_tcp = |host| wire(port) != Wire::Tcp || streams.contains(&(host, port));
        if key.treatment == Treatment::Audited
            && key.protocol != TCP
            && port != DNS_PORT
            && name(key).is_some_and(is_beside_tcp)
        {
            key.treatment = Treatment::BesideTcp;
        }
    }
}
