//! Gathers what workloads asked of their profile's broker, for `allow_hosts`.
//!
//! A site opens only if the log shows it allowed, or shows a public one let through for want of a
//! rule. An internal address opens only for a site that was allowed to reach it.

use std::net::IpAddr;

use enforcer_common::{Class, Verdict};
use policy::{Classifier, Network, Wire};
use records::{Carried, Code, RequestReason};
use url::Host;

use crate::line::Line;
use crate::sites;
use crate::words::Name;

/// The refusals that another entry would have prevented.
const FIXED_BY_A_RULE: [RequestReason; 5] = [
    RequestReason::HostNotAllowed,
    RequestReason::PortNotAllowed,
    RequestReason::PlainHttp,
    RequestReason::Scheme,
    RequestReason::IpLiteral,
];

#[derive(Clone, Copy, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Outcome {
    Allowed,
    /// It was fetched from an unusual port, and its record has no scheme.
    SchemeUnknown,
    /// It was a connection of no known protocol on which nothing came back, as when a browser
    /// connects ahead of need.
    Silent,
    Internal,
    DenyHosts,
    Refused,
}

#[derive(Clone, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct SiteUse {
    pub profile: Name,
    pub outcome: Outcome,
    pub host: Host,
    pub port: u16,
    pub carries: Carried,
    /// The address that the name led to, unless it was public.
    pub internal: Option<IpAddr>,
}

/// A name that the broker was asked to look up.
#[derive(Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Lookup {
    pub profile: Name,
    /// `Allowed`, `Internal`, `DenyHosts` or `Refused`.
    pub outcome: Outcome,
    pub name: String,
    /// For `Internal`, the first address that was closed.
    pub internal: Option<IpAddr>,
}

/// An address in the form that `networks` takes, and its class. Only the record knows the site's own
/// addresses, so an address is public if both the record and the built-in classes say so.
fn placed(classes: &Classifier, address: IpAddr, recorded: Option<Class>) -> (IpAddr, Class) {
    match classes.classify(address, &[]) {
        Class::PUBLIC => (classes.judged_as(address), recorded.unwrap_or(Class::PUBLIC)),
        class => (classes.judged_as(address), class),
    }
}

/// How to list a refusal. `None` if no host rule would have prevented it.
fn refusal(reason: RequestReason, internal: Option<IpAddr>) -> Option<Outcome> {
    match reason {
        RequestReason::DenyHosts => Some(Outcome::DenyHosts),
        RequestReason::ProhibitedClass => internal.map(|_| Outcome::Internal),
        _ => FIXED_BY_A_RULE.contains(&reason).then_some(Outcome::Refused),
    }
}

impl SiteUse {
    /// `None` unless the record is of a request that a host rule could allow.
    pub fn of(line: &Line, classes: &Classifier) -> Option<Self> {
        let request = line.request()?;
        let ((host, port), wire) = (sites::authority(request)?, sites::wire(request));
        let recorded = request.class.as_ref().and_then(Code::known);
        let literal = policy::host_address(&host);
        let place = literal.or(request.address).map(|address| placed(classes, address, recorded));
        if place.is_some_and(|(_, class)| Network::NEVER.contains(&class)) {
            return None;
        }
        let internal = place.filter(|(_, class)| *class != Class::PUBLIC).map(|(at, _)| at);
        let outcome = match (request.verdict.known()?, wire) {
            (Verdict::DENY, _) => refusal(request.reason.known()?, internal)?,
            (Verdict::WOULD_DENY, _) if internal.is_some() => Outcome::Internal,
            (_, None) => Outcome::SchemeUnknown,
            (_, Some(Wire::Tcp)) if request.bytes == 0 => Outcome::Silent,
            _ => Outcome::Allowed,
        };
        Some(Self {
            profile: Name::new(line.profile()),
            outcome,
            host,
            port,
            carries: wire.unwrap_or(Wire::Tls).into(),
            // A rule for an address opens that address itself.
            internal: internal.filter(|_| literal.is_none()),
        })
    }
}

impl Lookup {
    /// `None` unless the record is of a well-formed name that a host rule could allow.
    pub fn of(line: &Line, classes: &Classifier) -> Option<Self> {
        let (dns, verdict) = line.lookup()?;
        let reason = dns.reason.as_ref().and_then(Code::known);
        let Some(Host::Domain(name)) = sites::host(&dns.name) else {
            return None;
        };
        let mut places = dns.answers.iter().map(|to| placed(classes, to.address, to.class.known()));
        let closed = places.find(|(_, class)| *class != Class::PUBLIC);
        let internal =
            closed.filter(|(_, class)| !Network::NEVER.contains(class)).map(|(at, _)| at);
        let outcome = match verdict {
            Verdict::DENY => refusal(reason?, internal)?,
            _ if dns.answers.is_empty() || reason == Some(RequestReason::Incidental) => {
                return None;
            }
            _ => Outcome::Allowed,
        };
        let internal = internal.filter(|_| outcome == Outcome::Internal);
        Some(Self { profile: Name::new(line.profile()), outcome, name, internal })
    }
}
