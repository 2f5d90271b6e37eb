//! Compares what is in force with what is wanted. The result is data, and nothing here does I/O.
//!
//! No plan removes enforcement from a cgroup that still exists.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

use enforcer_common::state::{Binding, MAX_ANCHORS};
use enforcer_common::table::TableId;

use super::desired::{Desired, Selected};
use super::observe::Observed;
use crate::cgroup::Cgroup;
use crate::text::printable;

#[derive(Debug, Default)]
pub struct Plan {
    /// The id of the cgroup root.
    pub(super) root: u64,
    pub steps: Vec<Step>,
    /// Selected cgroups past [`MAX_ANCHORS`].
    pub over_limit: Vec<Cgroup>,
}

#[derive(Debug)]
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
    /// Drops another layout's links from a cgroup that this layout covers, or that has ended.
    TakeOver {
        layout: PathBuf,
        cgroup: u64,
        attached: bool,
    },
    DropTables {
        tables: BTreeSet<TableId>,
    },
}

pub fn plan(observed: &Observed, desired: &Desired<'_>) -> Plan {
    let mut steps: Vec<_> = observed.ended.iter().map(|&cgroup| Step::Forget { cgroup }).collect();
    let profiles = &desired.policy.note.profiles;

    let host: BTreeSet<IpAddr> = desired.host.iter().copied().collect();
    if host != observed.host {
        steps.push(Step::SetHost {
            add: host.difference(&observed.host).copied().collect(),
            remove: observed.host.difference(&host).copied().collect(),
        });
    }

    // Every profile is loaded, with or without workloads, so that a new cgroup waits for no table.
    let mut wanted = BTreeSet::new();
    for (profile, compiled) in profiles.iter().enumerate() {
        let table = compiled.table;
        if wanted.insert(table) && observed.tables.get(&table) != Some(&true) {
            steps.push(Step::Fill { profile, name: compiled.name.clone() });
        }
    }

    // An anchor that is no longer selected keeps its binding.
    let mut bindings: BTreeMap<_, _> =
        observed.anchors.iter().map(|(&id, covered)| (id, covered.binding)).collect();
    let mut switch = observed.policy.as_ref() != Some(&desired.policy.note);
    let mut room = MAX_ANCHORS.saturating_sub(bindings.len());
    let mut over_limit = Vec::new();
    for Selected { cgroup, profile } in desired.selected {
        let compiled = &profiles[*profile];
        if let Some(binding) = bindings.get_mut(&cgroup.id) {
            switch |= *binding != compiled.binding();
            *binding = compiled.binding();
        } else if let Some(left) = room.checked_sub(1) {
            room = left;
            bindings.insert(cgroup.id, compiled.binding());
            let name = compiled.name.clone();
            steps.push(Step::Attach { cgroup: cgroup.clone(), profile: *profile, name });
        } else {
            over_limit.push(cgroup.clone());
        }
    }
    for covered in observed.anchors.values().filter(|it| !it.is_whole() || it.outdated) {
        if let Some(cgroup) = covered.cgroup.clone() {
            steps.push(Step::Repair { cgroup, missing: covered.missing.clone() });
        }
    }

    let take_over = observed.others.iter().flat_map(|other| {
        let done = other.cgroups.iter().filter(|&(id, &live)| !live || bindings.contains_key(id));
        done.map(|(&cgroup, &attached)| Step::TakeOver {
            layout: other.path.clone(),
            cgroup,
            attached,
        })
    });
    let take_over: Vec<_> = take_over.collect();
    wanted.extend(bindings.values().map(|binding| binding.table));
    if switch {
        steps.push(Step::Switch { bindings, hash: desired.policy.note.hash.clone() });
    }
    steps.extend(take_over);

    let tables: BTreeSet<_> =
        observed.tables.keys().filter(|id| !wanted.contains(id)).copied().collect();
    if !tables.is_empty() {
        steps.push(Step::DropTables { tables });
    }
    Plan { root: observed.root, steps, over_limit }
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
            Self::DropTables { tables } => write!(f, "drop {} unused tables", tables.len()),
        }
    }
}
