//! The one profile of a run, from its policy file and its flags.

use std::collections::HashSet;
use std::net::{SocketAddr, ToSocketAddrs};

use anyhow::{Context, Result, bail, ensure};
use policy::{BrokerError, Mode, Policy, Profile, Record, Workloads};

use super::Args;
use crate::control::policy_file::{self, Trust};
use sandbox::Account;
use tracing::{info, warn};

/// A policy of one profile: the chosen one, with what the flags add.
pub fn policy(args: &Args, account: &Account) -> Result<Policy> {
    let (mut policy, mut profile) = match &args.policy {
        None => (Policy::default(), Profile::new("run")),
        Some(path) => {
            let trust = Trust::NotWritableBy { uid: account.uid, groups: account.groups.clone() };
            let policy_file::Loaded { policy, warnings, .. } = policy_file::load(path, trust)?;
            if !warnings.is_empty() {
                info!("the policy has warnings\n{}", warnings.trim_end());
            }
            let profile = match (&args.profile, &policy.profiles[..]) {
                (None, [only]) => only,
                (name, _) => policy.profile(name.as_deref().unwrap_or_default())?,
            };
            (policy.clone(), profile.clone())
        }
    };
    if let Some(service) = profile.services().next() {
        bail!(
            "cannot use the profile {}: it names the Service {service}\n\
             help: only the daemon follows a cluster; write the Service's address",
            profile.name
        );
    }
    let already_said: HashSet<_> = policy.validate_profile(&profile)?.into_iter().collect();
    let mut brokers = Vec::new();
    for text in &args.broker {
        brokers.extend(resolve(text)?);
    }
    // The proxy variables name the first broker, and a flag outranks the file.
    profile.brokers.splice(..0, brokers);
    profile.resolvers.extend(&args.resolver);
    profile.allow.extend(args.allow.iter().cloned());
    profile.allow_hosts.extend(args.allow_host.iter().cloned());
    if [&args.read, &args.write, &args.hide].iter().any(|paths| !paths.is_empty()) {
        let files = profile.files.get_or_insert_default();
        files.read.extend_from_slice(&args.read);
        files.write.extend_from_slice(&args.write);
        files.hide.extend_from_slice(&args.hide);
    }
    policy.internal_networks.extend(&args.internal_network);
    policy.nat64_prefixes.extend(&args.nat64_prefix);
    policy.dns.internal_domains.extend_from_slice(&args.internal_domain);
    if args.record_only_denied {
        profile.record = Record::Denied;
    }
    profile.own_loopback |= args.own_loopback;
    profile.workloads = Workloads::One;
    if args.audit {
        profile.mode = Mode::Audit;
    }
    let warnings = policy.validate_profile(&profile)?;
    for warning in warnings.iter().filter(|warning| !already_said.contains(*warning)) {
        warn!("{warning}");
    }
    if let Some(broker) = args.broker.first().filter(|_| !profile.allow_hosts.is_empty()) {
        warn!(
            "{broker} is allowed, but the proxy variables name the bundled broker\n\
             help: choose a profile without `allow_hosts`"
        );
    }
    if profile.mode == Mode::Audit && !args.quiet {
        let but = if profile.allow_hosts.is_empty() { "" } else { ", except by the broker" };
        info!("AUDIT MODE: nothing is denied{but}");
    }
    policy.profiles = vec![profile];
    Ok(policy)
}

fn resolve(broker: &str) -> Result<Vec<SocketAddr>> {
    match policy::parse_broker(broker) {
        Err(BrokerError::Name { host, port }) => {
            let cannot = || format!("cannot resolve the broker {host}");
            let mut found: Vec<_> =
                (&*host, port).to_socket_addrs().with_context(cannot)?.collect();
            ensure!(!found.is_empty(), "{}: it has no address", cannot());
            // Most proxies that listen on one family listen on IPv4.
            found.sort_by_key(SocketAddr::is_ipv6);
            Ok(found)
        }
        address => Ok(vec![address?]),
    }
}
