//! What a policy can name in a cluster, and how those names become addresses.
//!
//! A Service that is not resolved opens nothing, so a policy is safe to compile before or after.

mod egress_policy;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use enforcer_common::{Class, TCP, UDP};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

pub use self::egress_policy::{EgressPolicy, EgressRules, MAX_SPEC_BYTES};
use crate::{
    Classifier, Labels, PodSelector, Policy, Ports, Profile, Protocols, Rule, ServicePort, Target,
};

/// What the API server says.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct Cluster {
    /// By `NAMESPACE/NAME`.
    pub services: BTreeMap<String, Service>,
    /// The ranges of its Services and pods.
    pub networks: Vec<IpNet>,
    /// The labels of some namespaces. Those of any other are not known.
    #[serde(default)]
    pub namespaces: BTreeMap<String, Labels>,
    #[serde(default)]
    pub egress_policies: Vec<EgressPolicy>,
}

#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct Service {
    /// Its cluster IPs. A headless Service has none.
    pub addresses: Vec<IpAddr>,
    /// Each port, with its IP protocol number.
    pub ports: Vec<(u16, u8)>,
}

impl Service {
    /// Whoever can make a Service must not be able to aim it at these.
    pub const UNFIT_CLASSES: [Class; 3] = [Class::METADATA, Class::UNSPECIFIED, Class::LOOPBACK];
}

impl Profile {
    /// The Services that it names.
    pub fn services(&self) -> impl Iterator<Item = &str> {
        let endpoints = self.broker_services.iter().chain(&self.resolver_services);
        let rules = self.allow.iter().filter_map(|rule| match &rule.to {
            Target::Service(name) => Some(&**name),
            _ => None,
        });
        endpoints.map(|endpoint| &*endpoint.service).chain(rules)
    }
}

impl Policy {
    /// Whether it selects pods or names a Service.
    pub fn needs_cluster(&self) -> bool {
        self.profiles
            .iter()
            .any(|profile| !profile.pods.is_empty() || profile.services().next().is_some())
    }

    /// The part of `cluster` that can change one of this policy's verdicts.
    pub fn relevant(&self, cluster: &Cluster) -> Cluster {
        let names = self.profiles.iter().flat_map(Profile::services);
        let services = names.filter_map(|name| cluster.services.get_key_value(name));
        let classes = Classifier::new(self);
        let mut networks = IpNet::aggregate(&cluster.networks);
        networks
            .retain(|net| net.prefix_len() > 0 && classes.around((*net).into()) == Class::PUBLIC);
        let selectors = || self.profiles.iter().flat_map(|profile| &profile.pods);
        let mut namespaces = cluster.namespaces.clone();
        for labels in namespaces.values_mut() {
            PodSelector::keep_named(selectors(), labels);
        }
        let applies = |one: &&EgressPolicy| self.bases_of(one, cluster).next().is_some();
        Cluster {
            services: services.map(|(k, v)| (k.clone(), v.clone())).collect(),
            egress_policies: cluster.egress_policies.iter().filter(applies).cloned().collect(),
            networks,
            namespaces,
        }
    }

    /// The policy with a profile for each `EgressPolicy`, and addresses in place of Services. It also gives
    /// a warning for each of those that stays closed.
    pub fn resolve(&self, cluster: &Cluster) -> (Self, Vec<String>) {
        let cluster = self.relevant(cluster);
        let mut resolved = self.clone();
        resolved.internal_networks.extend(&cluster.networks);
        let mut resolver = Resolver { policy: self, cluster: &cluster, warnings: Vec::new() };
        resolved.profiles.iter_mut().for_each(|profile| resolver.profile(profile));
        let mut warnings = resolver.warnings;
        warnings.extend(resolved.add_egress_policies(&cluster));
        (resolved, warnings)
    }
}

struct Resolver<'a> {
    policy: &'a Policy,
    cluster: &'a Cluster,
    warnings: Vec<String>,
}

impl Resolver<'_> {
    fn profile(&mut self, profile: &mut Profile) {
        for (named, protocol, found) in [
            (&mut profile.broker_services, TCP, &mut profile.brokers),
            (&mut profile.resolver_services, UDP, &mut profile.resolvers),
        ] {
            for ServicePort { service, port } in named.drain(..) {
                let open = self.open(&service, |declared| declared == (port, protocol));
                found.extend(open.into_iter().map(|(endpoint, _)| endpoint));
            }
        }
        for rule in std::mem::take(&mut profile.allow) {
            let Target::Service(name) = &rule.to else {
                profile.allow.push(rule);
                continue;
            };
            let wanted = |(port, protocol)| {
                rule.protocols.numbers().contains(&protocol)
                    && rule.ports.ranges().iter().any(|range| range.contains(&port))
            };
            profile.allow.extend(self.open(name, wanted).into_iter().map(|(to, protocol)| Rule {
                to: Target::Net(to.ip().into()),
                ports: Ports::Only(vec![to.port()..=to.port()]),
                protocols: if protocol == TCP { Protocols::Tcp } else { Protocols::Udp },
                until: rule.until,
                label: Some(rule.label.clone().unwrap_or_else(|| rule.to.to_string())),
            }));
        }
    }

    /// The endpoints to open for a Service. They have only ports that the Service declares, because
    /// under IPVS its other ports lead to the node itself.
    fn open(&mut self, name: &str, wanted: impl Fn((u16, u8)) -> bool) -> Vec<(SocketAddr, u8)> {
        let service = self.cluster.services.get(name);
        let classes = Classifier::new(self.policy);
        let is_fit = |address: &&IpAddr| {
            !Service::UNFIT_CLASSES.contains(&classes.around((**address).into()))
        };
        let mut open = Vec::new();
        for Service { addresses, ports } in service.into_iter() {
            for &(port, protocol) in ports.iter().filter(|declared| wanted(**declared)) {
                let fit = addresses.iter().filter(is_fit);
                open.extend(fit.map(|&address| (SocketAddr::new(address, port), protocol)));
            }
        }
        if open.is_empty() {
            let cause = match service {
                None => "is not known to exist",
                Some(found) if !found.addresses.iter().any(|address| is_fit(&address)) => {
                    "has no usable cluster IP"
                }
                Some(_) => "does not have the port that the policy names",
            };
            self.warnings.push(format!("the Service {name} {cause}, so it stays closed"));
        }
        open
    }
}
