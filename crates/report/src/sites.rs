//! Reads the host and the protocol out of the broker's records.
//!
//! Only the form in which a broker writes a host is taken, so no text is ever read as a pattern.

use std::ops::RangeInclusive;

use policy::Wire;
use records::{Decision, Via};
use url::Host;

/// The ports from which the kernel gives a broker its own, unless the policy has `ports`.
pub const EPHEMERAL_PORTS: RangeInclusive<u16> = 32_768..=u16::MAX;

/// `None` unless the text is an address, or a well-formed name in lower case.
pub fn host(text: &str) -> Option<Host> {
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let name = || policy::host_name(text).filter(|name| name == text).map(Host::Domain);
    bare.parse().ok().map(policy::address_host).or_else(name)
}

/// The host and port of a request that host rules decide. A tool has rules of its own.
pub fn authority(request: &Decision) -> Option<(Host, u16)> {
    request.via.known().filter(|via| matches!(via, Via::Proxy | Via::Redirect | Via::Fetch))?;
    Some((host(request.name.as_ref()?)?, request.port.filter(|&port| port != 0)?))
}

/// A request's protocol. Logs of release 0.1.0 have no `carries`, and mostly tell it otherwise.
pub fn wire(request: &Decision) -> Option<Wire> {
    if let Some(carried) = &request.carries {
        return carried.known().map(Wire::from);
    }
    match (request.via.known()?, &*request.method, request.port?) {
        (Via::Redirect, "CONNECT", port) => Some(Wire::usual_on(port)),
        (Via::Proxy, "CONNECT", _) | (Via::Proxy | Via::Fetch, _, 443) => Some(Wire::Tls),
        (Via::Proxy | Via::Redirect, ..) | (Via::Fetch, _, 80) => Some(Wire::Http),
        _ => None,
    }
}
