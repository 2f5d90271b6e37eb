//! What the user of `run` can do about each denial. A flag that a hint names opens it when followed.

use std::net::SocketAddr;

use enforcer_common::{Class, Reason};
use policy::{Hosts, Network, Site, Wire};
use records::{Code, Connection, Decision, Dns, Protocol, RequestReason};

/// `name` is the allowed name whose look-up, through the broker, gave the address.
pub fn for_connection(denial: &Connection, name: Option<&str>) -> String {
    let Some(target) = denial.target().filter(|_| denial.reason != Reason::SOCKET_TYPE) else {
        return "only TCP and UDP sockets can be used".into();
    };
    let udp = if denial.protocol == Protocol::Udp { "/udp" } else { "" };
    // Nothing was sent, so on a port that is not well known only `tcp://` is sure to work.
    let is_known = [80, 443, 8443].contains(&target.port());
    let wire = if is_known { Wire::usual_on(target.port()) } else { Wire::Tcp };
    let by_name = name.and_then(|name| site(name, target.port(), wire));
    // Behind an upstream, the broker makes such addresses up.
    let is_made_up = by_name.is_some() && denial.known_class() == Some(Class::BENCHMARK);
    let class = if is_made_up { Some(Class::PUBLIC) } else { denial.known_class() };
    match (denial.reason.known(), class, by_name) {
        (Some(Reason::QUARANTINE), ..) => QUARANTINED.into(),
        (Some(Reason::DENY_RULE), ..) => {
            format!("the policy's `deny` has {}", denial.rule.as_deref().unwrap_or("it"))
        }
        (Some(Reason::IP_OPTIONS), ..) => {
            "packets with IP options or routing headers are dropped".into()
        }
        (Some(Reason::NO_POLICY), ..) => "the policy's table is missing from the kernel".into(),
        _ if denial.rebinding.is_some() => {
            "a name led here from outside, as in DNS rebinding".into()
        }
        (_, Some(Class::UNSPECIFIED), _) => {
            "this address never opens; connect to 127.0.0.1 or ::1".into()
        }
        _ if target.port() == 53 => {
            format!("name its sites with --allow-host, or add --resolver {}", target.ip())
        }
        (_, Some(Class::METADATA), _) => METADATA.into(),
        (_, Some(Class::LOOPBACK), _) => own_servers(target, udp),
        _ if udp.is_empty() && PROXY_PORTS.contains(&target.port()) => {
            format!("{PROXY}; for anything else, add --allow {target}")
        }
        (_, Some(class), Some(site)) if udp.is_empty() || is_made_up => opening(&site, class),
        // Before it connects over TCP, the C library tries the route to each address over UDP.
        (_, Some(class), Some(site)) => {
            format!("{} for TCP, and --allow {target}{udp} for UDP", opening(&site, class))
        }
        (_, Some(Class::PUBLIC), _) if !udp.is_empty() && target.port() == 443 => {
            format!("clients do without QUIC; if one cannot, add --allow {target}{udp}")
        }
        (_, Some(Class::PUBLIC), _) => {
            format!("go through the broker, or add --allow {target}{udp}")
        }
        _ => format!("this address is internal; --allow {target}{udp} opens it"),
    }
}

/// The usual ports of SOCKS, Squid and Privoxy.
const PROXY_PORTS: [u16; 3] = [1080, 3128, 8118];
const PROXY: &str = "a rule for a proxy opens every site, so give the proxy to `enforcer run` itself, in https_proxy";
const QUARANTINED: &str = "this run is quarantined; `enforcer release` lets it back";
const METADATA: &str = "this is a cloud metadata service, which hands out credentials";

pub fn for_request(refused: &Decision) -> Option<String> {
    use RequestReason as R;
    let (name, port) = (refused.name.as_deref()?, refused.port?);
    let carries = refused.carries.as_ref().and_then(Code::known).map_or(Wire::Tls, Wire::from);
    let class = refused.class.as_ref().and_then(Code::known);
    let address = name.trim_matches(['[', ']']).parse().ok().map(|ip| SocketAddr::new(ip, port));
    let for_wire = |wire| site(name, port, wire);
    Some(match (refused.reason.known()?, address) {
        (R::Quarantine, _) => QUARANTINED.into(),
        _ if refused.is_denial() && PROXY_PORTS.contains(&port) => PROXY.into(),
        (R::HostNotAllowed | R::PortNotAllowed | R::PlainHttp | R::Scheme, _)
            if name == "localhost" =>
        {
            own_servers(([127, 0, 0, 1], port).into(), "")
        }
        (R::IpLiteral | R::PortNotAllowed | R::PlainHttp | R::Scheme, Some(target)) => {
            match policy::Classifier::default().classify(target.ip(), &[]) {
                Class::METADATA => METADATA.into(),
                Class::UNSPECIFIED => return None,
                Class::LOOPBACK => own_servers(target, ""),
                _ => format!("--allow {target} opens it"),
            }
        }
        (R::ProhibitedClass, None) if name == "localhost" => {
            own_servers(([127, 0, 0, 1], port).into(), "")
        }
        (R::ProhibitedClass, None) => opening(&for_wire(carries)?, class?),
        // `CONNECT` does not say what it will carry.
        (R::HostNotAllowed | R::PortNotAllowed, _)
            if refused.method == "CONNECT" && carries == Wire::Tls && port != 443 =>
        {
            format!(
                "--allow-host {} opens it for TLS, and {} for any protocol",
                for_wire(carries)?,
                for_wire(Wire::Tcp)?
            )
        }
        (R::HostNotAllowed | R::PortNotAllowed | R::PlainHttp | R::Scheme, _) => {
            opening(&for_wire(carries)?, Class::PUBLIC)
        }
        (R::ServerName, _) if carries != Wire::Tls => opening(&for_wire(carries)?, Class::PUBLIC),
        (R::KernelDenied, _) => "a policy that covers `enforcer run` itself denies it".into(),
        (R::UpstreamRefused, _) => {
            "check the proxy's login and rules, or add the name to no_proxy".into()
        }
        _ => return None,
    })
}

/// A look-up says nothing of the port, so the hint has the usual forms.
pub fn for_lookup(refused: &Dns) -> Option<String> {
    let hosts =
        Hosts::Name(policy::host_name(&refused.name).filter(|name| **name == *refused.name)?);
    let class = refused
        .answers
        .iter()
        .filter_map(|answer| answer.class.known())
        .find(|class| *class != Class::PUBLIC);
    let class = match refused.reason.as_ref()?.known()? {
        RequestReason::HostNotAllowed => Class::PUBLIC,
        RequestReason::ProhibitedClass => class?,
        _ => return None,
    };
    let rule = refused.rule.as_deref().and_then(|rule| rule.parse::<Site>().ok());
    if let Some(rule) = rule {
        return Some(opening(&Site::new(hosts, rule.port, rule.wire()), class));
    }
    let hint = opening(&Site::new(hosts, 443, Wire::Tls), class);
    let others = " for HTTPS; for other protocols write http://NAME, ssh://NAME or tcp://NAME:PORT";
    Some(if Network::NEVER.contains(&class) { hint } else { hint + others })
}

fn site(name: &str, port: u16, wire: Wire) -> Option<Site> {
    Some(Site::new(Hosts::Name(policy::host_name(name)?), port, wire))
}

/// How to allow a site whose name leads to an address of this class.
fn opening(site: &Site, class: Class) -> String {
    match class {
        Class::PUBLIC => format!("--allow-host {site} opens it"),
        Class::METADATA => METADATA.into(),
        Class::UNSPECIFIED => "no name may lead to such an address".into(),
        _ if Network::PRIVATE_CLASSES.contains(&class) => {
            format!("--allow-internal-host {site} opens it")
        }
        _ => format!(
            "a policy with {{ host = \"{site}\", networks = [\"{class}\"] }} in allow_hosts opens it"
        ),
    }
}

fn own_servers(target: SocketAddr, udp: &str) -> String {
    format!("add --own-loopback for its own servers, or --allow {target}{udp}")
}
