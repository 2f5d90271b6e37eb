//! Addresses and CIDRs. IPv4 is four decimal numbers, and an IPv4-mapped form becomes IPv4.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use url::Host;

use super::kubernetes::after_service;
use super::{decimal, domain};
use crate::Problem;
use crate::problem::quote;

pub(super) fn address(text: &str) -> Result<IpAddr, Problem> {
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    bare.parse().map_err(|_| diagnose(text))
}

/// Reads a CIDR, or an address as the network of just itself.
pub(crate) fn network(text: &str) -> Result<IpNet, Problem> {
    if text.contains("://") || after_service(text).is_some() {
        return Err(diagnose(text));
    }
    let Some((first, length)) = text.split_once('/') else {
        return Ok(address(text)?.to_canonical().into());
    };
    let first = address(first)?;
    let net =
        decimal(length).and_then(|length| IpNet::new(first, length).ok()).ok_or_else(|| {
            let most = IpNet::from(first).max_prefix_len();
            Problem::new(
                format!("{} is not a prefix length", quote(length)),
                format!("after the slash, write a number of bits from 0 to {most}"),
            )
        })?;
    Ok(match (first, first.to_canonical()) {
        (IpAddr::V6(_), v4 @ IpAddr::V4(_)) if net.prefix_len() >= 96 => {
            IpNet::new_assert(v4, net.prefix_len() - 96)
        }
        _ => net,
    })
}

/// Says what the text is, given that it is not an address.
fn diagnose(text: &str) -> Problem {
    let quoted = quote(text);
    if after_service(text).is_some() {
        Problem::misplaced_service()
    } else if text.contains("://") || text.parse::<SocketAddr>().is_ok() {
        Problem::new(
            format!("{quoted} is more than an address"),
            "write the address alone; an `allow` rule takes its ports in `ports`",
        )
    } else if let Ok(Host::Ipv4(read)) = Host::parse(text) {
        Problem::new(
            format!("the address {quoted} is ambiguous: a URL parser reads it as {read}"),
            "write four decimal numbers with no leading zeros",
        )
    } else if text.contains('%') {
        Problem::new(
            format!("{quoted} has a zone"),
            "remove the `%` and what follows: a policy holds on every interface",
        )
    } else if (text.contains('.') || text == "localhost")
        && domain(text.trim_start_matches("*.")).is_ok()
    {
        Problem::new(
            format!("{quoted} is a DNS name, and a DNS answer must not decide what is open"),
            "write an address; names belong in `allow_hosts`",
        )
    } else {
        Problem::new(
            format!("{quoted} is not an IP address"),
            "write an address such as `10.0.0.5` or `fd00::5`, or for a network, `10.1.0.0/16`",
        )
    }
}
