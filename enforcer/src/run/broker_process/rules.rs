//! What a run's broker may do, as data: the rules that it applies, and the profile that confines it.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, ensure};
use ipnet::{IpNet, Ipv6Net};
use policy::{Hosts, Policy, Profile, Site};
use serde::{Deserialize, Serialize};

#[derive(Clone, Deserialize, Serialize)]
pub struct Rules {
    pub sites: Vec<Site>,
    pub networks: Networks,
}

/// The part of the rules that a reload may change.
#[derive(Clone, Deserialize, Serialize)]
pub struct Networks {
    /// What the command may never reach is closed to its broker too.
    pub closed: Vec<IpNet>,
    pub nat64_prefixes: Vec<Ipv6Net>,
}

impl Networks {
    /// A policy with these address classes, and no profile.
    pub fn into_policy(self) -> Policy {
        let Self { closed, nat64_prefixes } = self;
        Policy { internal_networks: closed, nat64_prefixes, ..Policy::default() }
    }
}

impl Rules {
    /// From a run's policy of one profile. `None` if that has no host rules, and so needs no broker.
    pub fn of(policy: &Policy) -> Result<Option<Self>> {
        let profile = &policy.profiles[0];
        for site in &profile.allow_hosts {
            if let Hosts::Address(address) = site.hosts {
                let is_denied = profile.deny.iter().any(|network| network.contains(&address));
                ensure!(!is_denied, "`deny` covers the site {site}");
            }
        }
        Ok((!profile.allow_hosts.is_empty()).then(|| Self {
            sites: profile.allow_hosts.clone(),
            networks: Networks {
                closed: [&policy.internal_networks[..], &profile.deny].concat(),
                nat64_prefixes: policy.nat64_prefixes.clone(),
            },
        }))
    }

    /// The policy of the broker's own cgroup: the sites' ports, and the host's resolvers.
    pub fn confinement(&self, command: &Policy, resolvers: &[IpAddr]) -> Result<Policy> {
        let mut profile = Profile::new("run");
        for site in &self.sites {
            let destination = match site.hosts {
                Hosts::Address(address) => SocketAddr::new(address, site.port).to_string(),
                _ => format!("public:{}", site.port),
            };
            profile.allow.push(format!("{destination}/tcp").parse()?);
        }
        profile.resolvers = resolvers.iter().map(|&server| (server, 53).into()).collect();
        profile.record = command.profiles[0].record;
        let mut policy = Policy { dns: command.dns.clone(), ..self.networks.clone().into_policy() };
        policy.validate_profile(&profile)?;
        policy.profiles = vec![profile];
        Ok(policy)
    }
}
