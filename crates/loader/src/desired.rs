//! What should be in force: a compiled policy, and the cgroups that it selects now.

use std::net::IpAddr;

use anyhow::Result;
use enforcer_common::state::{Binding, Shortcut};
use enforcer_common::{Class, Facts, Reason};
use policy::{Mode, Policy, Profile, Record, Table, Workloads};
use sha2::{Digest, Sha256};

use crate::capacity::Needs;
use crate::digest::short_id;
use crate::metadata::{PolicyMetadata, ProfileMetadata, Revision};
use crate::tables;
use linux::cgroup::Cgroup;

/// A policy in the form that the kernel takes.
pub struct Compiled {
    pub metadata: PolicyMetadata,
    /// For each profile. Empty if the policy is the one in the kernel already.
    pub(crate) contents: Vec<Contents>,
}

pub(crate) struct Contents {
    pub table: Table,
    pub revision: Revision,
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Selected {
    pub cgroup: Cgroup,
    /// The profile's place in the policy.
    pub profile: usize,
}

pub struct Desired<'a> {
    pub policy: &'a Compiled,
    pub selected: &'a [Selected],
    pub host: &'a [IpAddr],
}

impl Compiled {
    pub fn new(policy: &Policy) -> Result<Self> {
        Self::of_all(&[policy])
    }

    /// The profiles of several policies, each with its own policy's networks. The hash is the first's.
    pub fn of_all(policies: &[&Policy]) -> Result<Self> {
        let mut needs = Needs::default();
        let profiles = policies.iter().flat_map(|&of| of.profiles.iter().map(move |one| (of, one)));
        let compiled = profiles.map(|(policy, profile)| {
            let (metadata, contents) = compile(policy, profile)?;
            needs.add_profile(metadata.table, &contents.table, &contents.revision)?;
            Ok((metadata, contents))
        });
        let (profiles, contents) = compiled.collect::<Result<_>>()?;
        let hash = policies.first().map(|first| first.hash.clone()).unwrap_or_default();
        let metadata = PolicyMetadata { hash, profiles, ..PolicyMetadata::default() };
        needs.add_metadata(&metadata)?;
        Ok(Self { metadata, contents })
    }

    pub fn in_force(metadata: PolicyMetadata) -> Self {
        Self { metadata, contents: Vec::new() }
    }
}

fn compile(policy: &Policy, profile: &Profile) -> Result<(ProfileMetadata, Contents)> {
    let mut table = policy::compile(policy, profile)?;
    let flags = [
        (profile.workloads == Workloads::Children, Binding::CHILDREN),
        (profile.own_loopback, Binding::OWN_LOOPBACK),
        (profile.inbound, Binding::INBOUND),
        (profile.mode == Mode::Audit, Binding::AUDIT),
        (profile.record == Record::All, Binding::RECORD_ALLOWED),
    ];
    let id = tables::id(&table);
    let revision = Revision {
        profile: profile.name.clone(),
        policy: policy.hash.clone(),
        labels: std::mem::take(&mut table.labels),
        internal_networks: policy.internal_networks.clone(),
        nat64_prefixes: policy.nat64_prefixes.clone(),
        internal_domains: policy.dns.internal_domains.clone(),
    };
    let metadata = ProfileMetadata {
        name: profile.name.clone(),
        cgroups: profile.cgroups.iter().map(ToString::to_string).collect(),
        pods: profile.pods.clone(),
        table: id,
        shortcut: shortcut(&table).map_or(0, bytemuck::cast),
        // A digest of the contents, since a Kubernetes Service can change them under one policy hash.
        revision: short_id(Sha256::new_with_prefix(serde_json::to_vec(&revision)?)),
        flags: flags.iter().filter(|(set, _)| *set).map(|(_, flag)| flag).sum(),
    };
    Ok((metadata, Contents { table, revision }))
}

/// The first broker's precomputed verdict. There is one only if the table alone settles the
/// decision, and no packet needs copying for the DNS audit.
fn shortcut(table: &Table) -> Option<Shortcut> {
    let (broker, _) = table.endpoints.first()?;
    let decision = table.judge(broker, Facts::default(), &[]);
    let may_become_host = [Class::PUBLIC, Class::INTERNAL].contains(&decision.class);
    let fits = decision.reason == Reason::BROKER && broker.address.is_v4() && broker.port != 53;
    let (address, port, class) = (broker.address.0[3], broker.port, decision.class);
    (fits && !may_become_host).then_some(Shortcut { address, port, class, padding: 0 })
}
