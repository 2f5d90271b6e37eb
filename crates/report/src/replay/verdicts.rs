//! The verdict that one record would have had under another profile.

use std::net::{IpAddr, SocketAddr};

use enforcer_common::{Class, Destination, Facts, Reason, TCP, UDP, Verdict};
use policy::Profile;
use records::{Code, Connection, Decision, Dns, RequestReason, Via};

use crate::judge::{Judge, Ruling, Visit};
use crate::line::Line;
use crate::sites::{self, EPHEMERAL_PORTS};

/// The broker's refusals that depend on the profile.
const BY_THE_RULES: [RequestReason; 11] = [
    RequestReason::HostNotAllowed,
    RequestReason::PortNotAllowed,
    RequestReason::PlainHttp,
    RequestReason::Scheme,
    RequestReason::IpLiteral,
    RequestReason::DenyHosts,
    RequestReason::DenyRule,
    RequestReason::ProhibitedClass,
    RequestReason::MethodNotAllowed,
    RequestReason::PathNotAllowed,
    RequestReason::TunnelNotAllowed,
];

pub struct Outcome {
    pub verdict: Verdict,
    pub reason: &'static str,
}

impl From<Ruling<'_>> for Outcome {
    fn from(ruling: Ruling) -> Self {
        Self { verdict: ruling.verdict, reason: ruling.reason.name() }
    }
}

fn by_kernel(judge: &Judge, reason: Reason) -> Outcome {
    Outcome { verdict: judge.verdict(reason), reason: reason.name() }
}

/// The address, if its record says that it is one of the recorded host's own.
fn own(judge: &Judge, address: IpAddr, class: Option<Class>) -> Option<IpAddr> {
    (class == Some(Class::HOST)).then(|| judge.classes.judged_as(address))
}

pub fn connection(judge: &Judge, line: &Line, connection: &Connection) -> Outcome {
    let (recorded, profile) = (connection.reason.known(), judge.profile);
    let (target, protocol) = match (recorded, line.endpoint()) {
        // No rule can change these reasons, though the profile's mode can change the verdict.
        (Some(fixed @ (Reason::QUARANTINE | Reason::SOCKET_TYPE | Reason::IP_OPTIONS)), _) => {
            return by_kernel(judge, fixed);
        }
        (_, None) => return by_kernel(judge, Reason::SOCKET_TYPE),
        (_, Some(endpoint)) => endpoint,
    };
    let facts = Facts {
        reply: profile.inbound && recorded == Some(Reason::INBOUND),
        own_listener: profile.own_loopback && recorded == Some(Reason::OWN_LOOPBACK),
        ..Facts::default()
    };
    let own = own(judge, target.ip(), connection.known_class());
    let own = own.as_slice();
    let reason = judge.table.judge(&Destination::of(target, protocol), facts, own).reason;
    if reason.allows() || judge.broker.is_none() || recorded == Some(Reason::INBOUND) {
        return by_kernel(judge, reason);
    }
    match (judge.redirect((target, protocol), reason, own), recorded) {
        (Some(_), _) => by_kernel(judge, Reason::REDIRECTED),
        (_, Some(Reason::BROKER)) if is_proxy_port(judge, target) => {
            by_kernel(judge, Reason::BROKER)
        }
        _ if reason == Reason::DENY_RULE || protocol != TCP => by_kernel(judge, reason),
        // Many names can share an address, so its `request` record is the one to judge by name.
        (_, Some(Reason::REDIRECTED)) => by_kernel(judge, Reason::REDIRECTED),
        _ => by_name(judge, connection, target, own).unwrap_or_else(|| by_kernel(judge, reason)),
    }
}

/// Whether it could be the profile's own broker, whose port differs from one start to the next.
fn is_proxy_port(judge: &Judge, target: SocketAddr) -> bool {
    let listed = judge.broker.as_ref().and_then(|broker| broker.policy.ports.as_ref());
    let mut ranges = listed.into_iter().chain([&EPHEMERAL_PORTS]);
    target.ip().is_loopback() && ranges.any(|ports| ports.contains(&target.port()))
}

/// A connection that the workload made itself, to an address that the broker would now have given.
fn by_name(
    judge: &Judge,
    connection: &Connection,
    target: SocketAddr,
    own: &[IpAddr],
) -> Option<Outcome> {
    let Profile { resolvers, resolver_services, .. } = judge.profile;
    // An answer from a listed resolver passes the broker by, and so opens nothing.
    let name = connection
        .name
        .as_ref()
        .filter(|_| resolvers.is_empty() && resolver_services.is_empty())?;
    let (host, port, address) = (sites::host(name)?, target.port(), Some(target.ip()));
    let ruling = judge.visit(&Visit { host, port, wire: None, request: None, address }, own);
    Some(judge.unless_audited(ruling).into())
}

/// Whether the broker's verdict is one that another profile could change.
fn depends_on_rules(before: Verdict, reason: Option<RequestReason>) -> bool {
    before != Verdict::DENY || reason.is_some_and(|reason| BY_THE_RULES.contains(&reason))
}

/// A refusal for an address can be lifted only if the record has that address.
fn is_about_an_address(reason: Option<RequestReason>) -> bool {
    matches!(reason, Some(RequestReason::ProhibitedClass | RequestReason::DenyRule))
}

/// `None` if the verdict stays whatever the profile says.
pub fn request(judge: &Judge, request: &Decision, before: Verdict) -> Option<Outcome> {
    let (reason, address) = (request.reason.known(), request.address);
    if !depends_on_rules(before, reason) || is_about_an_address(reason) && address.is_none() {
        return None;
    }
    let (host, port) = sites::authority(request)?;
    let class = request.class.as_ref().and_then(Code::known);
    let own = address.and_then(|address| own(judge, address, class));
    // A client with no proxy settings needs no broker where an address rule lets it out.
    if let Some(address) = address.filter(|_| request.via == Via::Redirect) {
        let reason = judge.direct((address, port).into(), TCP, own.as_slice()).reason;
        if reason.allows() || judge.broker.is_none() {
            return Some(by_kernel(judge, reason));
        }
    }
    let read = request.path.as_deref().map(|path| (&*request.method, path));
    let visit = Visit { host, port, wire: sites::wire(request), request: read, address };
    Some(judge.visit(&visit, own.as_slice()).into())
}

/// `None` if the verdict stays whatever the profile says.
pub fn lookup(judge: &Judge, dns: &Dns, before: Verdict) -> Option<Outcome> {
    let reason = dns.reason.as_ref().and_then(Code::known);
    if !depends_on_rules(before, reason)
        || reason == Some(RequestReason::Incidental)
        || is_about_an_address(reason) && dns.answers.is_empty()
    {
        return None;
    }
    if let Some(resolver) = dns.resolver {
        let reason = judge.direct(resolver, UDP, &[]).reason;
        if reason.allows() || judge.broker.is_none() {
            return Some(by_kernel(judge, reason));
        }
    }
    // The address of an allowed name is judged with its request, since an answer can be made up.
    let closed = if is_about_an_address(reason) { &dns.answers[..] } else { &[] };
    let answers: Vec<_> = closed.iter().map(|answer| answer.address).collect();
    let own = closed.iter().filter_map(|to| own(judge, to.address, to.class.known()));
    Some(judge.lookup(&dns.name, &answers, &own.collect::<Vec<_>>()).into())
}
