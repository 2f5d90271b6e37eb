//! Decides whether a request is allowed, for the proxy, `/fetch` and tools alike. Nothing here does
//! I/O, and the checks are written in their order of precedence.

use std::net::IpAddr;

use enforcer_common::Class;
use hyper::Method;
use ipnet::IpNet;
use policy::{Classifier, HostRule, Hosts};
use url::{Host, Url};

use crate::refusal::{Reason, ReasonExt, Refusal};

const MAX_URL_BYTES: usize = 8192;
/// `CONNECT` would give the caller a tunnel, and `TRACE` would echo the headers that the broker adds.
pub const NEVER_SENT: [Method; 2] = [Method::CONNECT, Method::TRACE];

/// Where a request may go. Only [`decide`] makes one.
#[derive(Debug)]
#[non_exhaustive]
pub struct Target {
    pub host: Host,
    pub port: u16,
    pub plain: bool,
}

impl Target {
    /// The host and port, as written in a `Host` header.
    pub fn authority(&self) -> String {
        match (self.plain, self.port) {
            (true, 80) | (false, 443) => self.host.to_string(),
            (_, port) => format!("{}:{port}", self.host),
        }
    }
}

/// The only place where a caller's text becomes a URL. `base` resolves a relative redirect.
pub fn parse(text: &str, base: Option<&Url>) -> Result<Url, Refusal> {
    if text.len() > MAX_URL_BYTES {
        return Err(Reason::BadRequest.because(format!("the URL is over {MAX_URL_BYTES} bytes")));
    }
    let parsed = Url::options().base_url(base).parse(text);
    let mut url =
        parsed.map_err(|error| Reason::BadRequest.because(format!("bad URL: {error}")))?;
    url.set_fragment(None);
    Ok(url)
}

/// `method` is `None` for a tunnel, in which the broker sees no method or path.
pub fn decide(rules: &[HostRule], method: Option<&Method>, url: &Url) -> Result<Target, Refusal> {
    let (plain, host, port) = match (url.scheme(), url.host(), url.port_or_known_default()) {
        (scheme @ ("http" | "https"), Some(host), Some(port)) => (scheme == "http", host, port),
        _ => return Err(Reason::Scheme.because("the URL is neither https nor http")),
    };
    if !url.username().is_empty() || url.password().is_some() {
        return Err(Reason::Userinfo.because("the URL has a user or password"));
    }
    let (host, unknown) = match host {
        Host::Domain(name) => {
            let malformed = || Reason::BadRequest.because("the host is not a valid name");
            (Host::Domain(policy::host_name(name).ok_or_else(malformed)?), Reason::HostNotAllowed)
        }
        address => (address.to_owned(), Reason::IpLiteral),
    };

    let mut rules: Vec<_> = rules.iter().collect();
    let mut keep = |fits: &dyn Fn(&HostRule) -> bool, reason: Reason, what: &str| {
        rules.retain(|rule| fits(rule));
        if rules.is_empty() {
            Err(reason.because(format!("no rule allows {what}{host}")))
        } else {
            Ok(())
        }
    };
    keep(&|rule| names(&rule.host.hosts, &host), unknown, "")?;
    let (reason, what) =
        if plain { (Reason::PlainHttp, "plain HTTP to ") } else { (Reason::Scheme, "HTTPS to ") };
    keep(&|rule| rule.host.plain == plain, reason, what)?;
    keep(&|rule| rule.host.port == port, Reason::PortNotAllowed, "this port of ")?;
    if let Some(method) = method {
        let is_usual = !NEVER_SENT.contains(method);
        let fits = |rule: &HostRule| {
            is_usual && (rule.methods.is_empty() || rule.methods.contains(method))
        };
        keep(&fits, Reason::MethodNotAllowed, "this method at ")?;
        keep(&|rule| is_within(url.path(), &rule.paths), Reason::PathNotAllowed, "this path at ")?;
    } else {
        keep(
            &HostRule::is_whole,
            Reason::TunnelNotAllowed,
            "every method and path, as a tunnel needs, at ",
        )?;
    }
    Ok(Target { host, port, plain })
}

fn names(hosts: &Hosts, host: &Host) -> bool {
    match host {
        Host::Domain(name) => hosts.has_name(name),
        Host::Ipv4(address) => *hosts == Hosts::Address((*address).into()),
        Host::Ipv6(address) => *hosts == Hosts::Address((*address).into()),
    }
}

/// Whether `path` is at or below one of `prefixes`. The URL parser has resolved `..`, but some servers
/// find more after decoding, or before a `;`, so a path that could hide one matches no prefix.
pub fn is_within(path: &str, prefixes: &[String]) -> bool {
    let lower = path.to_ascii_lowercase();
    let is_plain = !["%2f", "%5c", "%2e", "%25", ";"].iter().any(|odd| lower.contains(odd));
    let is_below = |prefix: &String| {
        let rest = path.strip_prefix(prefix.trim_end_matches('/'));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    prefixes.is_empty() || is_plain && prefixes.iter().any(is_below)
}

/// The addresses that a name may lead to.
pub struct Addresses {
    pub classes: Classifier,
    /// This host's own.
    pub host: Vec<IpAddr>,
    /// The exceptions of `allow_networks`.
    pub opened: Vec<IpNet>,
}

impl Addresses {
    /// One prohibited address refuses them all, and is given with the refusal.
    pub fn check(&self, addresses: &[IpAddr]) -> Result<(), (IpAddr, Refusal)> {
        addresses.iter().try_for_each(|&address| {
            let class = self.classes.classify(address, &self.host);
            let opened =
                self.opened.iter().any(|net| net.contains(&self.classes.judged_as(address)));
            let never = [Class::METADATA, Class::UNSPECIFIED].contains(&class);
            if class == Class::PUBLIC || opened && !never {
                return Ok(());
            }
            // The address stays out of the answer, or an agent could map the network by it.
            let message = format!("the host leads to an address of the class {class}");
            Err((address, Reason::ProhibitedClass.because(message)))
        })
    }
}

#[cfg(test)]
mod tests;
