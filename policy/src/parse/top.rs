//! The top level of a policy: the version, the site's networks, and the limits on the whole.

use ipnet::{IpNet, Ipv6Net};
use toml::de::DeTable;

use super::reader::{Reader, Value, items};
use super::selection::Selection;
use super::{MAX_ITEMS, MAX_RULES, profile};
use crate::class::{self, Classifier};
use crate::diagnostics::Finding;
use crate::prefix::Prefix;
use crate::problem::quote;
use crate::{Policy, Problem, checks, syntax};

pub(super) const FEWER_NETWORKS: &str = "merge neighbouring addresses into CIDRs";

pub(super) fn read(reader: &mut Reader, document: &DeTable) -> Policy {
    let [version, profiles, internal, nat64, dns] = reader
        .fields(document, ["version", "profiles", "internal_networks", "nat64_prefixes", "dns"]);
    read_version(reader, version);

    let mut policy = Policy::default();
    if reader.within(items(nat64).len(), MAX_ITEMS, "NAT64 prefixes", "list only those in use") {
        policy.nat64_prefixes = reader.list(nat64, nat64_prefix).0;
    }
    if reader.within(items(internal).len(), MAX_ITEMS, "internal networks", FEWER_NETWORKS) {
        policy.internal_networks = internal_networks(reader, internal, &Classifier::new(&policy));
    }
    if let Some(dns) = dns.and_then(|dns| reader.table(dns, "start a `[dns]` table")) {
        let [domains] = reader.fields(dns, ["internal_domains"]);
        policy.dns.internal_domains = reader.list(domains, syntax::domain).0;
    }
    match profiles.and_then(|profiles| reader.table(profiles, profile::HEADER)) {
        Some(profiles) if !profiles.is_empty() => read_profiles(reader, profiles, &mut policy),
        _ => {
            let message = "the policy has no profiles, so it confines nothing";
            reader.warnings.push(None, Finding::Warning(Problem::new(message, profile::HEADER)));
        }
    }
    policy
}

fn read_version(reader: &mut Reader, version: Option<&Value>) {
    let help = "make `version = 1` the first line";
    match version {
        Some(version) => {
            reader.text(version, |text| match text {
                "1" => Ok(()),
                _ => Err(Problem::new(format!("unknown policy version {}", quote(text)), help)),
            });
        }
        // The version may be on one of the lines that could not be read.
        None if !reader.broken_lines.is_empty() => {}
        None => reader.error(0..0, Problem::new("the policy has no `version`", help)),
    }
}

fn read_profiles(reader: &mut Reader, profiles: &DeTable, policy: &mut Policy) {
    let count = |key: &str| -> usize {
        profiles.values().map(|profile| items(profile.get_ref().get(key)).len()).sum()
    };
    let fits = reader.within(profiles.len(), MAX_ITEMS, "profiles", "let cgroups share profiles")
        & reader.within(count("allow") + count("deny"), MAX_RULES, "rules", FEWER_NETWORKS)
        & reader.within(count("pods"), MAX_ITEMS, "pod selectors", "give the pods a common label")
        & reader.within(count("cgroups"), MAX_ITEMS, "cgroups", "select their parents, or use `*`");
    if !fits {
        return;
    }
    let mut in_file_order: Vec<_> = profiles.iter().collect();
    in_file_order.sort_by_key(|(name, _)| name.span().start);
    let classes = Classifier::new(policy);
    let mut selection = Selection::default();
    for (name, value) in in_file_order {
        policy.profiles.extend(profile::read(reader, name, value, &classes, &mut selection));
    }
}

fn internal_networks(
    reader: &mut Reader,
    list: Option<&Value>,
    classes: &Classifier,
) -> Vec<IpNet> {
    let (networks, spans) = reader.list(list, |text| {
        let net = syntax::network(text)?;
        if net.prefix_len() == 0 {
            return Err(Problem::new(
                format!("{net} is the whole internet, not an internal network"),
                "list the site's own ranges; public addresses are closed until a rule opens them",
            ));
        }
        checks::translated(classes, net.into()).map_or(Ok(net), Err)
    });
    for (net, span) in networks.iter().zip(spans) {
        if let Some(problem) = checks::unaligned(*net) {
            reader.warn(span, problem);
        }
    }
    networks
}

fn nat64_prefix(text: &str) -> Result<Ipv6Net, Problem> {
    let help = "write the /96 prefix of the site's NAT64 gateway, such as `64:ff9b:1::/96`";
    let net = match syntax::network(text)? {
        IpNet::V6(net) if net.prefix_len() == 96 && net == net.trunc() => net,
        _ => return Err(Problem::new(format!("{} is not an IPv6 /96 prefix", quote(text)), help)),
    };
    // Judging such an address as IPv4 could make loopback or metadata look public.
    let prefix = Prefix::from(IpNet::V6(net));
    match class::blocks().find(|(block, _)| prefix.contains(*block)) {
        Some((block, class)) => {
            Err(Problem::new(format!("{net} holds the {class} address {block}"), help))
        }
        None => Ok(net),
    }
}
