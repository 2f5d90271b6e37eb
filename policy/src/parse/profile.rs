//! One `[profiles.NAME]` table, and the rules in it.

use std::net::SocketAddr;

use toml::Spanned;
use toml::de::DeString;

use super::reader::{Reader, Span, Value, items};
use super::selection::Selection;
use super::{files, pods};
use crate::checks::{Place, check_profile};
use crate::syntax::kubernetes::{after_service, service_port};
use crate::{
    Classifier, Mode, Ports, Problem, Profile, Protocols, Record, Rule, ServicePort, Workloads,
    syntax,
};

pub(super) const HEADER: &str = "start each profile with a header such as `[profiles.agent]`";
const RULE: &str = "write a rule such as `{ to = \"public\", ports = [443] }`";

const KEYS: [&str; 13] = [
    "cgroups",
    "workloads",
    "brokers",
    "resolvers",
    "allow",
    "deny",
    "own_loopback",
    "inbound",
    "mode",
    "record",
    "pods",
    "allow_hosts",
    "files",
];
const RULE_KEYS: [&str; 4] = ["to", "ports", "protocols", "label"];
const WORKLOADS: &[(&str, Workloads)] =
    &[("one", Workloads::One), ("children", Workloads::Children)];
const MODES: &[(&str, Mode)] = &[("enforce", Mode::Enforce), ("audit", Mode::Audit)];
const RECORDS: &[(&str, Record)] = &[("all", Record::All), ("denied", Record::Denied)];
const PROTOCOLS: &[(&str, Protocols)] = &[("tcp", Protocols::Tcp), ("udp", Protocols::Udp)];

pub(super) fn read(
    reader: &mut Reader,
    name: &Spanned<DeString>,
    value: &Value,
    classes: &Classifier,
    selection: &mut Selection,
) -> Option<Profile> {
    reader.accept(name.span(), syntax::profile_name(name.get_ref()));
    let table = reader.table(value, HEADER)?;
    let [
        cgroups,
        workloads,
        brokers,
        resolvers,
        allow,
        deny,
        own_loopback,
        inbound,
        mode,
        record,
        pods,
        allow_hosts,
        files,
    ] = reader.fields(table, KEYS);
    let pods = items(pods).iter().filter_map(|item| pods::read(reader, item)).collect();
    let (cgroups, cgroup_spans) = reader.list(cgroups, str::parse);
    let (brokers, broker_spans, broker_services) =
        endpoints(reader, brokers, None, |text| Ok(syntax::parse_broker(text)?));
    let (resolvers, resolver_spans, resolver_services) =
        endpoints(reader, resolvers, Some(53), syntax::parse_resolver);
    let (deny, deny_spans) = reader.list(deny, syntax::network);
    let (allow, allow_spans): (_, Vec<_>) =
        items(allow).iter().flat_map(|item| read_rules(reader, item)).unzip();
    let defaults = Profile::new(name.get_ref().as_ref());
    let profile = Profile {
        cgroups,
        pods,
        brokers,
        resolvers,
        broker_services,
        resolver_services,
        allow,
        deny,
        allow_hosts: reader.list(allow_hosts, str::parse).0,
        files: files.and_then(|table| files::read(reader, table)),
        workloads: reader.keyword(workloads, WORKLOADS).unwrap_or(defaults.workloads),
        own_loopback: reader.boolean(own_loopback).unwrap_or(defaults.own_loopback),
        inbound: reader.boolean(inbound).unwrap_or(defaults.inbound),
        mode: reader.keyword(mode, MODES).unwrap_or(defaults.mode),
        record: reader.keyword(record, RECORDS).unwrap_or(defaults.record),
        name: defaults.name,
    };

    if let (Mode::Audit, Some(mode)) = (profile.mode, mode) {
        let message = "in audit mode the profile denies nothing";
        let help = "remove this line once the `would_deny` records show nothing that is needed";
        reader.warn(mode.span(), Problem::new(message, help));
    }
    if let Some(files) = files.filter(|_| profile.cgroups.len() + profile.pods.len() > 0) {
        let message =
            "`files` works only under `run`, and not for the cgroups and pods selected here";
        let help = "confine their files in the unit, the container or the pod";
        reader.warn(files.span(), Problem::new(message, help));
    }
    for (pattern, span) in profile.cgroups.iter().zip(cgroup_spans) {
        selection.add(reader, &profile.name, pattern, span);
    }
    check_profile(classes, &profile, |place, finding| {
        let span = match place {
            Place::Profile => name.span(),
            Place::Broker(index) => broker_spans[index].clone(),
            Place::Resolver(index) => resolver_spans[index].clone(),
            Place::Allow(index) => allow_spans[index].clone(),
            Place::Deny(index) => deny_spans[index].clone(),
        };
        reader.report(span, finding);
    });
    Some(profile)
}

/// A list's addresses with the place of each, and its Services.
fn endpoints(
    reader: &mut Reader,
    list: Option<&Value>,
    default_port: Option<u16>,
    address: fn(&str) -> Result<SocketAddr, Problem>,
) -> (Vec<SocketAddr>, Vec<Span>, Vec<ServicePort>) {
    let (mut addresses, mut spans, mut services) = (Vec::new(), Vec::new(), Vec::new());
    for item in items(list) {
        reader.text(item, |text| {
            if let Some(rest) = after_service(text) {
                services.push(service_port(rest, default_port)?);
            } else {
                addresses.push(address(text)?);
                spans.push(item.span());
            }
            Ok(())
        });
    }
    (addresses, spans, services)
}

/// The rule that `value` is, or the batch that it stands for.
fn read_rules(reader: &mut Reader, value: &Value) -> Vec<(Rule, Span)> {
    let Some(batch) = reader.batches.remove(&value.span().start) else {
        return Vec::from_iter(read_rule(reader, value));
    };
    // A later header can add a table to the stand-in, and no key of a rule takes one.
    if let Some(table) = value.get_ref().as_table() {
        for item in reader.fields(table, RULE_KEYS).into_iter().flat_map(items) {
            reader.text(item, |_| Ok(()));
        }
    }
    batch
}

/// Returns the rule and the place of its `to`.
pub(super) fn read_rule(reader: &mut Reader, value: &Value) -> Option<(Rule, Span)> {
    let table = reader.table(value, RULE)?;
    let [to, ports, protocols, label] = reader.fields(table, RULE_KEYS);
    for list in [ports, protocols].into_iter().flatten() {
        if items(Some(list)).is_empty() {
            let message = "an empty list could mean all or none";
            reader.error(list.span(), Problem::new(message, "leave the key out to mean all"));
        }
    }
    let ports = match ports {
        None => Ports::All,
        Some(_) => Ports::Only(reader.list(ports, syntax::port_range).0),
    };
    let protocols = items(protocols)
        .iter()
        .filter_map(|item| reader.keyword(Some(item), PROTOCOLS))
        .reduce(|a, b| if a == b { a } else { Protocols::Both })
        .unwrap_or(Protocols::Both);
    let label = label.and_then(|label| reader.text(label, syntax::label));
    let to = reader
        .accept(value.span(), to.ok_or_else(|| Problem::new("the rule has no `to`", RULE)))?;
    Some((Rule { to: reader.text(to, str::parse)?, ports, protocols, label }, to.span()))
}
