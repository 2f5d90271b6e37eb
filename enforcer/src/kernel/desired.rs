//! What should be in force: a compiled policy, and the cgroups that it selects now.

use std::net::IpAddr;

use anyhow::{Context, Result};
use enforcer_common::state::Binding;
use policy::{Mode, Policy, Profile, Record, Table, Workloads};
use sha2::{Digest, Sha256};

use super::notes::{PolicyNote, ProfileNote, Revision};
use super::tables;
use crate::cgroup::Cgroup;

/// A policy in the form that the kernel takes.
pub struct Compiled {
    pub(super) note: PolicyNote,
    pub(super) profiles: Vec<CompiledProfile>,
}

pub(super) struct CompiledProfile {
    pub binding: Binding,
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

/// The key of a profile's totals.
pub fn profile_key(name: &str) -> u32 {
    (tables::short(Sha256::new_with_prefix(name)) >> 32) as u32
}

impl Compiled {
    pub fn new(policy: &Policy) -> Result<Self> {
        let describe = |profile: &Profile| ProfileNote {
            name: profile.name.clone(),
            audit: profile.mode == Mode::Audit,
            cgroups: profile.cgroups.iter().map(ToString::to_string).collect(),
        };
        let profiles = policy.profiles.iter();
        Ok(Self {
            note: PolicyNote {
                hash: policy.hash.clone(),
                profiles: profiles.clone().map(describe).collect(),
            },
            profiles: profiles.map(|profile| compile(policy, profile)).collect::<Result<_>>()?,
        })
    }
}

fn compile(policy: &Policy, profile: &Profile) -> Result<CompiledProfile> {
    let mut table = policy::compile(policy, profile)
        .with_context(|| format!("cannot compile the profile {}", profile.name))?;
    let flags = [
        (profile.workloads == Workloads::Children, Binding::CHILDREN),
        (profile.own_loopback, Binding::OWN_LOOPBACK),
        (profile.inbound, Binding::INBOUND),
        (profile.mode == Mode::Audit, Binding::AUDIT),
        (profile.record == Record::All, Binding::RECORD_ALLOWED),
    ];
    let binding = Binding {
        table: tables::id(&table),
        revision: tables::short(Sha256::new_with_prefix(&policy.hash).chain_update(&profile.name)),
        profile: profile_key(&profile.name),
        flags: flags.iter().filter(|(set, _)| *set).map(|(_, flag)| flag).sum(),
    };
    let revision = Revision {
        profile: profile.name.clone(),
        policy: policy.hash.clone(),
        labels: std::mem::take(&mut table.labels),
    };
    Ok(CompiledProfile { binding, table, revision })
}
