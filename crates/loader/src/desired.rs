//! What should be in force: a compiled policy, and the cgroups that it selects now.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Result;
use enforcer_common::state::{Binding, Shortcut};
use enforcer_common::tripwire::Tripwires;
use enforcer_common::{Class, Facts, Reason};
use jiff::Timestamp;
use policy::{
    Cluster, Expiry, HostPolicy, Listing, Mode, Policy, Profile, Record, Table, Workloads,
};
use sha2::{Digest, Sha256};

use crate::capacity::Needs;
use crate::digest::short_id;
use crate::metadata::{MAX_LISTING_CHUNKS, PolicyMetadata, ProfileMetadata, Revision, chunks_of};
use crate::object::ProgramSet;
use crate::tables;
use linux::cgroup::Cgroup;

/// Listing more would slow every reload.
const MAX_LISTED_RULES: usize = 20_000;

/// A policy in the form that the kernel takes.
#[derive(Clone)]
pub struct Compiled {
    pub metadata: PolicyMetadata,
    /// The rules that have yet to run out. A policy that is read from the kernel lists none.
    pub expiries: Vec<Expiry>,
    /// For each profile. A profile that is in the kernel already may have none.
    pub(crate) contents: Vec<Option<Arc<Contents>>>,
    /// Its rules in words, which are pinned for `apply --dry-run`.
    pub(crate) listing: Option<Arc<Listing>>,
}

pub(crate) struct Contents {
    pub table: Table,
    pub tripwires: Option<Box<Tripwires>>,
    pub revision: Revision,
    pub hosts: Option<Arc<HostPolicy>>,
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
        Self::with(policies, Cluster::default())
    }

    /// A policy that was resolved in `cluster`, which is pinned with it.
    pub fn on_node(resolved: &Policy, cluster: Cluster) -> Result<Self> {
        Self::with(&[resolved], cluster)
    }

    fn with(policies: &[&Policy], cluster: Cluster) -> Result<Self> {
        let (mut needs, started) = (Needs::default(), Timestamp::now());
        let profiles = policies.iter().flat_map(|&of| of.profiles.iter().map(move |one| (of, one)));
        let compiled = profiles.map(|(policy, profile)| {
            let (metadata, contents) = compile(policy, profile)?;
            needs.add_profile(metadata.table, &contents.table, &contents.revision)?;
            contents.hosts.iter().try_for_each(|hosts| needs.add_metadata(&**hosts))?;
            Ok((metadata, Some(Arc::new(contents))))
        });
        let (profiles, contents) = compiled.collect::<Result<_>>()?;
        let hash = policies.first().map(|first| first.hash.clone()).unwrap_or_default();
        let metadata = PolicyMetadata { hash, profiles, cluster, ..PolicyMetadata::default() };
        needs.add_metadata(&metadata)?;
        let all = policies.iter().flat_map(|policy| &policy.profiles).flat_map(Profile::expiries);
        Ok(Self {
            metadata,
            expiries: all.filter(|expiry| expiry.until > started).collect(),
            contents,
            listing: None,
        })
    }

    /// Adds the policy's rules in words, unless they are too many to keep.
    pub fn listed(self, policy: &Policy) -> Self {
        let rules = |of: &Profile| {
            of.allow.len() + of.deny.len() + of.all_host_rules().count() + of.deny_hosts.len()
        };
        let is_small = policy.profiles.iter().map(rules).sum::<usize>() <= MAX_LISTED_RULES;
        let fits = |listing: &Listing| chunks_of(listing).is_ok_and(|n| n <= MAX_LISTING_CHUNKS);
        Self { listing: is_small.then(|| Listing::of(policy)).filter(fits).map(Arc::new), ..self }
    }

    /// The profile that confines a broker, from [`policy::confinement`].
    pub fn of_broker(confinement: &Policy) -> Result<Self> {
        let mut compiled = Self::new(confinement)?;
        compiled.metadata.profiles.iter_mut().for_each(|profile| profile.flags |= Binding::BROKER);
        Ok(compiled)
    }

    /// The pinned policy, without the brokers' profiles. Each round adds those that it needs.
    pub fn in_force(mut metadata: PolicyMetadata) -> Self {
        metadata.profiles.retain(|profile| !profile.is_broker());
        Self { metadata, expiries: Vec::new(), contents: Vec::new(), listing: None }
    }

    /// Adds another's profiles, and gives the place of the first.
    pub fn append(&mut self, other: &Self) -> usize {
        let place = self.metadata.profiles.len();
        self.contents.resize(place, None);
        self.contents.extend_from_slice(&other.contents);
        self.metadata.profiles.extend_from_slice(&other.metadata.profiles);
        place
    }

    pub fn program_set(&self) -> ProgramSet {
        let extras = Binding::PLACE_WIRES | Binding::BYTE_LIMITS | Binding::COUNTS_FLOWS;
        match self.metadata.profiles.iter().any(|profile| profile.binding().has(extras)) {
            true => ProgramSet::Whole,
            false => ProgramSet::Basic,
        }
    }

    /// The host rules of one of its revisions, unless they are only in the kernel.
    pub fn host_policy(&self, revision: u64) -> Option<Arc<HostPolicy>> {
        let place = self.metadata.profiles.iter().position(|one| one.revision == revision)?;
        self.contents_of(place)?.hosts.clone()
    }

    pub(crate) fn contents_of(&self, profile: usize) -> Option<&Contents> {
        self.contents.get(profile)?.as_deref()
    }
}

fn compile(policy: &Policy, profile: &Profile) -> Result<(ProfileMetadata, Contents)> {
    // With the rules that have run out left out, the table is another, and their flows are aborted.
    let now = Timestamp::now();
    let mut table = policy::compile(policy, &profile.with_live_addresses(now))?;
    let hosts = HostPolicy::of(policy, profile).map(|hosts| Arc::new(hosts.at(now)));
    let armed = profile.armed_tripwires();
    let has_direct_flows = !profile.allow.is_empty() || profile.mode == Mode::Audit;
    let flags = [
        (profile.workloads == Workloads::Children, Binding::CHILDREN),
        (profile.own_loopback, Binding::OWN_LOOPBACK),
        (profile.inbound, Binding::INBOUND),
        (profile.mode == Mode::Audit, Binding::AUDIT),
        (profile.record == Record::All, Binding::RECORD_ALLOWED),
        (profile.mode == Mode::Learn, Binding::LEARN),
        (hosts.is_some(), Binding::HOST_RULES),
        (table.grants.iter().any(|entry| entry.grant.deadline() != 0), Binding::EXPIRING),
        (armed.iter().any(|wire| wire.to.is_some()), Binding::PLACE_WIRES),
        (armed.iter().any(|wire| wire.bytes_sent.is_some()), Binding::BYTE_LIMITS),
        (profile.record == Record::All && has_direct_flows, Binding::COUNTS_FLOWS),
    ];
    let tripwires = policy::kernel_tripwires(&armed);
    let id = tables::id(&table, tripwires.as_deref());
    let revision = Revision {
        profile: profile.name.clone(),
        policy: policy.hash.clone(),
        labels: std::mem::take(&mut table.labels),
        internal_networks: policy.internal_networks.clone(),
        nat64_prefixes: policy.nat64_prefixes.clone(),
        internal_domains: policy.dns.internal_domains.clone(),
        tripwires: armed,
    };
    let mut digest = Sha256::new_with_prefix(serde_json::to_vec(&revision)?);
    if let Some(hosts) = &hosts {
        digest.update(serde_json::to_vec(hosts)?);
    }
    let metadata = ProfileMetadata {
        name: profile.name.clone(),
        cgroups: profile.cgroups.iter().map(ToString::to_string).collect(),
        pods: profile.pods.clone(),
        table: id,
        shortcut: shortcut(&table).map_or(0, bytemuck::cast),
        // A digest of the contents, since a Kubernetes Service can change them under one policy hash.
        revision: short_id(digest),
        flags: flags.iter().filter(|(set, _)| *set).map(|(_, flag)| flag).sum(),
    };
    Ok((metadata, Contents { table, tripwires, revision, hosts }))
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
