//! Compares what is in force with what is wanted. The result is data, and nothing here does I/O.
//!
//! No plan leaves a cgroup with no enforcement. A plan detaches a cgroup only if the policy now
//! selects one above it.

mod nesting_slots;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use enforcer_common::state::{Binding, MAX_ANCHORS};
use enforcer_common::table::TableId;

use self::nesting_slots::NestingSlots;
use crate::desired::{Desired, Selected};
use crate::observe::{Covered, Observed};
use linux::cgroup::Cgroup;
use linux::text::printable;

#[derive(Debug, Default)]
pub struct Plan {
    /// The id of the cgroup root.
    pub(crate) root: u64,
    pub steps: Vec<Step>,
    /// Selected cgroups past their profile's [`MAX_ANCHORS`].
    pub over_limit: Vec<Cgroup>,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Drops the pins of a cgroup that the kernel has freed.
    Forget {
        cgroup: u64,
    },
    SetHost {
        add: Vec<IpAddr>,
        remove: Vec<IpAddr>,
    },
    /// Loads a profile's table beside those in use.
    Fill {
        profile: usize,
        name: String,
    },
    /// Covers a cgroup, with the new policy from the start.
    Attach {
        cgroup: Cgroup,
        profile: usize,
        name: String,
        nesting_slot: u32,
    },
    /// Restores the missing links of a covered cgroup, and brings the rest to this build.
    Repair {
        cgroup: Cgroup,
        missing: Vec<&'static str>,
    },
    /// Writes every anchor's idle side, then switches sides. This is the commit point.
    Switch {
        bindings: BTreeMap<u64, Binding>,
        hash: String,
    },
    /// Detaches a cgroup that is no longer selected, once the selected one above it is covered.
    Retire {
        cgroup: Cgroup,
        heir: u64,
    },
    /// Drops another layout's links from a cgroup that this layout covers, or that has ended.
    TakeOver {
        layout: PathBuf,
        cgroup: u64,
        attached: bool,
    },
    /// Drops the pins of another layout that covers nothing.
    DropLayout {
        layout: PathBuf,
    },
    /// Drops tables, unless a step before it has failed.
    DropTables {
        tables: BTreeSet<TableId>,
    },
}

impl Plan {
    /// Whether a flow that exists now could be denied afterwards.
    pub fn may_revoke(&self) -> bool {
        self.steps.iter().any(|step| match step {
            Step::Attach { cgroup, .. } => cgroup.is_populated(),
            Step::Repair { missing, .. } => !missing.is_empty(),
            Step::Switch { .. } => true,
            Step::SetHost { add, .. } => !add.is_empty(),
            _ => false,
        })
    }

    /// Drops the steps that detach cgroups, and the clean-up after them. Use it when the selection
    /// may be incomplete, so that an anchor that is missing from it keeps its table.
    pub fn retire_nothing(&mut self) {
        if let Some(first) = self.steps.iter().position(|step| matches!(step, Step::Retire { .. }))
        {
            self.steps.truncate(first);
        }
    }
}

pub fn plan(observed: &Observed, desired: &Desired<'_>) -> Plan {
    let mut steps: Vec<_> = observed.ended.iter().map(|&cgroup| Step::Forget { cgroup }).collect();
    steps.extend(set_host(observed, desired.host));

    // Tables left by a refused or killed change are dropped first, to make room for the new ones.
    let policy = &desired.policy.metadata;
    let mut wanted: BTreeSet<_> = policy.profiles.iter().map(|profile| profile.table).collect();
    let in_use = tables_in_use(observed);
    let loaded = || observed.tables.keys().copied();
    steps.extend(drop_tables(loaded().filter(|id| !wanted.contains(id) && !in_use.contains(id))));
    // Every profile is loaded, with or without workloads, so that a new cgroup waits for no table.
    let mut filled = BTreeSet::new();
    for (profile, compiled) in policy.profiles.iter().enumerate() {
        if filled.insert(compiled.table) && observed.tables.get(&compiled.table) != Some(&true) {
            steps.push(Step::Fill { profile, name: compiled.name.clone() });
        }
    }

    let Cover { attach, bindings, rebound, over_limit } = cover(observed, desired);
    steps.extend(attach);
    steps.extend(repairs(observed, desired));
    let retiring = retiring(observed, desired);
    let staying = bindings.iter().filter(|(id, _)| !retiring.contains_key(id));
    wanted.extend(staying.map(|(_, binding)| binding.table));
    let take_over = take_over(observed, &bindings);
    if rebound || observed.policy.as_ref() != Some(policy) {
        steps.push(Step::Switch { bindings, hash: policy.hash.clone() });
    }
    steps.extend(take_over);
    steps.extend(retiring.into_values());
    steps.extend(drop_tables(loaded().filter(|id| !wanted.contains(id) && in_use.contains(id))));
    Plan { root: observed.root, steps, over_limit }
}

/// Only an address that would otherwise be open to `public` needs the `host` class. Leaving out the
/// rest spares every flow a new verdict each time a container's interface comes or goes.
fn set_host(observed: &Observed, addresses: &[IpAddr]) -> Option<Step> {
    let host: BTreeSet<_> = addresses.iter().copied().filter(is_public).collect();
    (host != observed.host).then(|| Step::SetHost {
        add: host.difference(&observed.host).copied().collect(),
        remove: observed.host.difference(&host).copied().collect(),
    })
}

fn tables_in_use(observed: &Observed) -> BTreeSet<TableId> {
    let in_force = observed.policy.iter().flat_map(|policy| &policy.profiles);
    let bound = observed.anchors.values().map(|covered| covered.binding.table);
    in_force.map(|profile| profile.table).chain(bound).collect()
}

fn drop_tables(tables: impl Iterator<Item = TableId>) -> Option<Step> {
    let tables: BTreeSet<_> = tables.collect();
    (!tables.is_empty()).then_some(Step::DropTables { tables })
}

#[derive(Default)]
struct Cover {
    attach: Vec<Step>,
    /// Of every anchor. One that is no longer selected keeps its binding.
    bindings: BTreeMap<u64, Binding>,
    /// Whether any anchor's binding changes.
    rebound: bool,
    over_limit: Vec<Cgroup>,
}

fn cover(observed: &Observed, desired: &Desired<'_>) -> Cover {
    let profiles = &desired.policy.metadata.profiles;
    let bindings = observed.anchors.iter().map(|(&id, covered)| (id, covered.binding)).collect();
    let mut cover = Cover { bindings, ..Cover::default() };
    // Each profile has a limit of its own, so that one cannot use up another's.
    let mut attached = vec![0; profiles.len()];
    let mut new = Vec::new();
    for selected in desired.selected {
        if let Some(binding) = cover.bindings.get_mut(&selected.cgroup.id) {
            let wanted = profiles[selected.profile].binding();
            cover.rebound |= std::mem::replace(binding, wanted) != wanted;
            attached[selected.profile] += 1;
        } else {
            new.push(selected);
        }
    }
    // A removed cgroup can be selected no longer, but its sockets live on and follow its profile.
    let current: HashMap<_, _> = profiles
        .iter()
        .map(|profile| profile.binding())
        .map(|binding| (binding.profile, binding))
        .collect();
    for (id, _) in observed.anchors.iter().filter(|(_, covered)| covered.cgroup.is_none()) {
        cover.bindings.entry(*id).and_modify(|binding| {
            let wanted = current.get(&binding.profile).copied().unwrap_or(*binding);
            cover.rebound |= std::mem::replace(binding, wanted) != wanted;
        });
    }
    let mut slots = NestingSlots::of(observed.anchors.values());
    for &Selected { ref cgroup, profile } in new {
        if attached[profile] >= MAX_ANCHORS {
            cover.over_limit.push(cgroup.clone());
            continue;
        }
        attached[profile] += 1;
        cover.bindings.insert(cgroup.id, profiles[profile].binding());
        let (name, nesting_slot) = (profiles[profile].name.clone(), slots.take(cgroup));
        cover.attach.push(Step::Attach { cgroup: cgroup.clone(), profile, name, nesting_slot });
    }
    cover
}

fn repairs(observed: &Observed, desired: &Desired<'_>) -> Vec<Step> {
    let repair = |cgroup: &Cgroup, covered: &Covered| Step::Repair {
        cgroup: cgroup.clone(),
        missing: covered.missing.clone(),
    };
    let damaged =
        observed.anchors.values().filter(|covered| !covered.is_whole() || covered.outdated);
    let damaged = damaged.filter_map(|covered| Some(repair(covered.cgroup.as_ref()?, covered)));
    // These were attached when their names could not be stored.
    let unnamed = desired.selected.iter().filter_map(|Selected { cgroup, .. }| {
        let covered =
            observed.anchors.get(&cgroup.id).filter(|covered| covered.cgroup.is_none())?;
        Some(repair(cgroup, covered))
    });
    damaged.chain(unnamed).collect()
}

/// The anchors that a selected cgroup above them replaces.
fn retiring(observed: &Observed, desired: &Desired<'_>) -> BTreeMap<u64, Step> {
    let profiles: Vec<_> =
        desired.policy.metadata.profiles.iter().map(|profile| profile.binding()).collect();
    let selected: HashMap<&Path, &Selected> = desired
        .selected
        .iter()
        .map(|selected| (selected.cgroup.name.as_path(), selected))
        .collect();
    let retire = |(cgroup, binding): (&Cgroup, Binding)| {
        let heir = *cgroup.name.ancestors().find_map(|name| selected.get(name))?;
        let next = profiles[heir.profile];
        // A mistake in a stricter profile's selector must not hand its cgroups to a wider profile.
        let may_be_a_mistake = binding.profile != next.profile
            && profiles.iter().any(|profile| profile.profile == binding.profile);
        let would_open = next.has(Binding::AUDIT) && !binding.has(Binding::AUDIT);
        let stays = heir.cgroup.name == cgroup.name
            || may_be_a_mistake
            || would_open
            || observed.holding_quarantine.contains(&cgroup.id);
        (!stays).then(|| (cgroup.id, Step::Retire { cgroup: cgroup.clone(), heir: heir.cgroup.id }))
    };
    let ours = observed
        .anchors
        .values()
        .filter_map(|covered| Some((covered.cgroup.as_ref()?, covered.binding)));
    let left_behind = observed.left_behind.iter().map(|(cgroup, binding)| (cgroup, *binding));
    ours.chain(left_behind).filter_map(retire).collect()
}

fn take_over(observed: &Observed, ours: &BTreeMap<u64, Binding>) -> Vec<Step> {
    let mut steps = Vec::new();
    for other in &observed.others {
        let layout = || other.path.clone();
        let done = other.cgroups.iter().filter(|&(id, &live)| !live || ours.contains_key(id));
        steps.extend(done.map(|(&cgroup, &attached)| Step::TakeOver {
            layout: layout(),
            cgroup,
            attached,
        }));
        if other.cgroups.is_empty() {
            steps.push(Step::DropLayout { layout: layout() });
        }
    }
    steps
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |cgroup: &Cgroup| printable(&cgroup.label()).into_owned();
        match self {
            Self::Forget { cgroup } => write!(f, "drop the pins of the ended cgroup {cgroup}"),
            Self::SetHost { add, remove } => {
                write!(f, "add {} host addresses and remove {}", add.len(), remove.len())
            }
            Self::Fill { name, .. } => write!(f, "load the table of the profile {name}"),
            Self::Attach { cgroup, name, .. } => {
                write!(f, "attach the profile {name} to {}", shown(cgroup))
            }
            Self::Repair { cgroup, missing } if missing.is_empty() => {
                write!(f, "update the programs on {}", shown(cgroup))
            }
            Self::Repair { cgroup, missing } => {
                write!(f, "restore {} on {}", missing.join(", "), shown(cgroup))
            }
            Self::Switch { hash, .. } => write!(f, "switch to the policy {hash:.12}"),
            Self::TakeOver { layout, cgroup, .. } => {
                write!(f, "retire the links of cgroup {cgroup} in {}", layout.display())
            }
            Self::Retire { cgroup, .. } => {
                write!(f, "detach {}, which a selected cgroup now covers", shown(cgroup))
            }
            Self::DropLayout { layout } => write!(f, "drop the unused {}", layout.display()),
            Self::DropTables { tables } => write!(f, "drop {} unused tables", tables.len()),
        }
    }
}

/// Whether the address would be `public` if it were not the host's.
pub fn is_public(address: &IpAddr) -> bool {
    policy::classify(&policy::Policy::default(), *address, &[]) == enforcer_common::Class::PUBLIC
}

#[cfg(test)]
mod tests;
