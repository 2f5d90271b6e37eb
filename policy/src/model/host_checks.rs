//! Warns of profiles whose host rules open much more, or much less, than they seem to.
//!
//! Each of these profiles is valid, and someone may mean it. The work grows with the number of
//! entries, and never with the product of two lists.

use std::collections::{BTreeSet, HashSet};

use enforcer_common::{Class, TCP};
use url::{Host, Url};

use super::checks::Entry;
use super::{HostRule, Network, Profile, Rule, Target};
use crate::problem::Problem;
use crate::site::{Hosts, Site, Wire};

const DNS_PORT: u16 = 53;
/// SOCKS, Squid, Privoxy and Tor.
const PROXY_PORTS: [u16; 4] = [1080, 3128, 8118, 9050];
/// Proxies share these with other servers, so only the name tells them apart.
const SHARED_PROXY_PORTS: [u16; 3] = [80, 8080, 8888];
/// Top-level domains in which nobody can register a name.
#[rustfmt::skip]
const PRIVATE_DOMAINS: &[&str] = &[
    "consul", "corp", "example", "home", "internal", "intranet", "invalid", "lan", "local",
    "localdomain", "localhost", "private", "svc", "test",
];
/// What many countries put before their own code, as in `co.uk`.
const SECOND_LEVELS: [&str; 4] = ["co", "com", "net", "org"];

pub(super) fn check(
    profile: &Profile,
    upstream: Option<&Url>,
    mut warn: impl FnMut(Entry, Problem),
) {
    if !profile.has_broker() {
        return;
    }
    if profile.resolvers.len() + profile.resolver_services.len() > 0 {
        let message = "a resolver beside host rules opens all of DNS, and its answers open no site";
        let help = "remove the resolver: the profile's broker answers for the allowed names";
        warn(Entry::Resolvers, Problem::new(message, help));
    }
    let (denied, mut ports) = (DeniedNames::new(&profile.deny_hosts), BTreeSet::new());
    for (index, rule) in profile.all_host_rules().enumerate() {
        ports.insert(rule.host.port);
        let problems = [
            denied.shadowing(&rule.host),
            internal_for_anyone(&rule),
            only_for_fetch(&rule),
            to_a_proxy(&rule.host, upstream),
        ];
        problems.into_iter().flatten().for_each(|problem| warn(Entry::Host(index), problem));
    }
    for (index, rule) in profile.allow.iter().enumerate() {
        if let Some(problem) = past_the_broker(rule, profile, &ports) {
            warn(Entry::Allow(index), problem);
        }
    }
}

/// `host_ports` has the port of each host rule.
fn past_the_broker(rule: &Rule, profile: &Profile, host_ports: &BTreeSet<u16>) -> Option<Problem> {
    let is_public = match rule.to {
        Target::Public => true,
        Target::Net(net) => net.prefix_len() == 0,
        Target::Service(_) => false,
    };
    let ranges = rule.ports.ranges();
    let shares_a_port = || {
        ranges
            .iter()
            .filter(|ports| !ports.is_empty())
            .any(|ports| host_ports.range(ports.clone()).next().is_some())
    };
    let evades_denial = !profile.deny_hosts.is_empty() && rule.protocols.numbers().contains(&TCP);
    if is_public && (evades_denial || shares_a_port()) {
        let evaded =
            if evades_denial { "`deny_hosts` and the host rules" } else { "the host rules" };
        return Some(Problem::new(
            format!("the rule `{rule}` lets a client connect directly, past {evaded}"),
            "remove the rule; to open every public site by name, write the host rule `public`",
        ));
    }
    let opens_dns = ranges.iter().any(|ports| match is_public {
        true => ports.contains(&DNS_PORT),
        false => *ports == (DNS_PORT..=DNS_PORT),
    });
    opens_dns.then(|| {
        Problem::new(
            format!("the rule `{rule}` opens all of DNS, and those answers open no site"),
            "leave port 53 out: the profile's broker answers for the allowed names",
        )
    })
}

fn internal_for_anyone(rule: &HostRule) -> Option<Problem> {
    let is_open_to_anyone = match &rule.host.hosts {
        Hosts::Public => true,
        Hosts::Below(domain) | Hosts::Within(domain) => match domain.split_once('.') {
            None => !PRIVATE_DOMAINS.contains(&domain.as_str()),
            Some((first, country)) => country.len() == 2 && SECOND_LEVELS.contains(&first),
        },
        Hosts::Name(_) | Hosts::Address(_) => false,
    };
    let network = rule.networks.iter().find(|open| **open != Network::Class(Class::PUBLIC))?;
    is_open_to_anyone.then(|| {
        Problem::new(
            format!(
                "anyone can register a name that `{}` matches, and point it into `{network}`",
                rule.host
            ),
            "open internal addresses only to a domain of your own, such as `.corp.example`",
        )
    })
}

fn only_for_fetch(rule: &HostRule) -> Option<Problem> {
    (rule.host.wire() == Wire::Tls && !rule.is_whole()).then(|| {
        Problem::new(
            format!("the rule for `{}` opens no connection, and serves only `/fetch`", rule.host),
            "TLS hides methods and paths: remove `methods` and `paths` to let clients connect",
        )
    })
}

fn to_a_proxy(site: &Site, upstream: Option<&Url>) -> Option<Problem> {
    if !site.any_protocol {
        return None;
    }
    let is_upstream = upstream.is_some_and(|proxy| {
        proxy.port_or_known_default() == Some(site.port)
            && proxy.host().as_ref().map(Host::to_owned).is_some_and(|host| site.hosts.has(&host))
    });
    let is_called_proxy = matches!(&site.hosts, Hosts::Name(name) if name.contains("proxy"));
    if is_upstream {
        return Some(Problem::new(
            format!("`{site}` opens the upstream proxy itself, and so every site behind it"),
            "remove the rule: the broker needs none to reach its `upstream`",
        ));
    }
    let is_likely = PROXY_PORTS.contains(&site.port)
        || is_called_proxy && SHARED_PROXY_PORTS.contains(&site.port);
    is_likely.then(|| {
        Problem::new(
            format!("`{site}` looks like a proxy, and a proxy opens every site behind it"),
            "remove the rule, and give the proxy as `upstream` in the `[broker]` table",
        )
    })
}

/// `deny_hosts`, arranged so that a rule is checked once for each of its labels.
#[derive(Default)]
struct DeniedNames<'a> {
    names: HashSet<&'a str>,
    parents: HashSet<&'a str>,
}

impl<'a> DeniedNames<'a> {
    fn new(entries: &'a [Hosts]) -> Self {
        let mut denied = Self::default();
        for entry in entries {
            if let Hosts::Name(name) | Hosts::Within(name) = entry {
                denied.names.insert(name);
            }
            if let Hosts::Below(name) | Hosts::Within(name) = entry {
                denied.parents.insert(name);
            }
        }
        denied
    }

    fn shadowing(&self, site: &Site) -> Option<Problem> {
        let (name, is_listed) = match &site.hosts {
            Hosts::Name(name) => (name, self.names.contains(&**name)),
            Hosts::Below(name) => (name, self.parents.contains(&**name)),
            Hosts::Within(name) => {
                (name, self.names.contains(&**name) && self.parents.contains(&**name))
            }
            Hosts::Public | Hosts::Address(_) => return None,
        };
        let mut parents = name.match_indices('.').map(|(dot, _)| &name[dot + 1..]);
        (is_listed || parents.any(|parent| self.parents.contains(parent))).then(|| {
            Problem::new(
                format!("the rule for `{site}` opens nothing, because `deny_hosts` covers it"),
                "remove the rule, or narrow `deny_hosts`, which wins over every host rule",
            )
        })
    }
}
