//! Which anchors lie above each cgroup. This is a value: [`super::scan`] reads it from the host.

use std::collections::{BTreeMap, HashMap};

use enforcer_common::state::Binding;
use linux::cgroup::Cgroup;
use linux::sockets::Socket;

/// A workload under one of its anchors.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct WorkloadRef {
    pub anchor: u64,
    /// The anchor or its child, whichever records name.
    cgroup: u64,
}

/// How one anchor covers a cgroup.
#[derive(Clone, Copy)]
pub struct Cover {
    pub workload: WorkloadRef,
    /// The anchor's child on the way to the cgroup, or the anchor itself.
    pub child: u64,
    pub quarantined: bool,
}

#[derive(Default)]
pub struct Coverage {
    cgroups: HashMap<u64, Cgroup>,
    bindings: HashMap<u64, Binding>,
    /// Innermost first.
    covers: HashMap<u64, Vec<Cover>>,
}

impl Coverage {
    /// Adds the cgroups of one branch of an anchor: the anchor alone, or a child and all below it.
    /// `child` is the id of the branch's top. Inner anchors must be added before outer ones.
    pub fn add_branch(
        &mut self,
        (anchor, binding): (u64, Binding),
        child: u64,
        cgroups: Vec<Cgroup>,
        quarantines: &BTreeMap<u64, u64>,
    ) -> WorkloadRef {
        let quarantined = [anchor, child].iter().any(|id| quarantines.contains_key(id));
        let is_apart = binding.has(Binding::CHILDREN) || quarantines.contains_key(&child);
        let workload = WorkloadRef { anchor, cgroup: if is_apart { child } else { anchor } };
        self.bindings.insert(anchor, binding);
        for cgroup in cgroups {
            self.covers.entry(cgroup.id).or_default().push(Cover { workload, child, quarantined });
            self.cgroups.insert(cgroup.id, cgroup);
        }
        workload
    }

    /// Every cgroup that can be denied anything, as [`Self::restricted`] gives it.
    pub fn all_restricted(&self) -> impl Iterator<Item = (&Cgroup, Cover)> {
        self.covers.keys().filter_map(|id| self.restricted(*id))
    }

    /// A cgroup that can be denied anything, with the anchor that quarantines it or else the
    /// innermost that enforces.
    pub fn restricted(&self, id: u64) -> Option<(&Cgroup, Cover)> {
        let covers = || self.covers.get(&id).into_iter().flatten();
        let enforces = |cover: &&Cover| !self.bindings[&cover.workload.anchor].has(Binding::AUDIT);
        let cover = covers().find(|cover| cover.quarantined).or_else(|| covers().find(enforces))?;
        Some((&self.cgroups[&id], *cover))
    }

    /// The anchors whose programs see this socket.
    pub fn of(&self, socket: &Socket) -> &[Cover] {
        // A removed cgroup has no path, but its sockets' cached verdicts may name their workload.
        let owners = socket.storage.iter().flat_map(|state| state.marks).map(|cached| cached.owner);
        let mut cgroups = socket.cgroup.into_iter().chain(owners);
        cgroups.find_map(|id| self.covers.get(&id)).map_or(&[], Vec::as_slice)
    }

    pub fn workload(&self, workload: WorkloadRef) -> (&Cgroup, Binding) {
        (&self.cgroups[&workload.cgroup], self.bindings[&workload.anchor])
    }
}
