//! Which anchors lie above each cgroup, and which network namespaces their processes are in.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;

use enforcer_common::state::Binding;

use crate::cgroup::Cgroup;
use crate::kernel::{Observed, Store};
use crate::sockets::{self, Namespace, Socket};

/// A workload under one of its anchors.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Seat {
    pub anchor: u64,
    /// The anchor or its child, whichever records name.
    workload: u64,
}

/// How one anchor covers a cgroup.
#[derive(Clone, Copy)]
pub struct Cover {
    pub seat: Seat,
    /// The anchor's child on the way to the cgroup, or the anchor itself.
    pub child: u64,
    pub quarantined: bool,
}

/// Who is in a network namespace, leaving out those who are denied nothing.
#[derive(Default)]
pub struct Tenants {
    pub seats: BTreeSet<Seat>,
    pub threads: Vec<u32>,
    /// It is not our own namespace.
    pub elsewhere: bool,
}

#[derive(Default)]
pub struct Coverage {
    cgroups: HashMap<u64, Cgroup>,
    bindings: HashMap<u64, Binding>,
    /// Innermost first.
    covers: HashMap<u64, Vec<Cover>>,
    pub namespaces: BTreeMap<Namespace, Tenants>,
    /// Those with a process that we cannot see.
    pub unseen: BTreeSet<Seat>,
}

impl Coverage {
    pub fn read(store: &Store, observed: &Observed) -> io::Result<Self> {
        let quarantines = store.quarantined()?;
        let mut coverage = Self::default();
        let mut anchors: Vec<_> =
            observed.anchors.values().filter_map(|it| it.cgroup.as_ref()).collect();
        anchors.sort_by_key(|anchor| std::cmp::Reverse(anchor.depth()));
        for anchor in anchors {
            let Some(binding) = store.in_force(anchor.id)?.map(|it| it.binding) else {
                continue;
            };
            coverage.bindings.insert(anchor.id, binding);
            let mut add = |child: u64, cgroup: Cgroup| {
                let quarantined = [anchor.id, child].iter().any(|id| quarantines.contains_key(id));
                let apart = binding.has(Binding::CHILDREN) || quarantines.contains_key(&child);
                let seat =
                    Seat { anchor: anchor.id, workload: if apart { child } else { anchor.id } };
                coverage.covers.entry(cgroup.id).or_default().push(Cover {
                    seat,
                    child,
                    quarantined,
                });
                coverage.cgroups.insert(cgroup.id, cgroup);
            };
            add(anchor.id, anchor.clone());
            for child in anchor.children()? {
                child.subtree()?.into_iter().for_each(|cgroup| add(child.id, cgroup));
            }
        }
        coverage.find_namespaces()?;
        Ok(coverage)
    }

    fn find_namespaces(&mut self) -> io::Result<()> {
        let own = Namespace::own()?;
        let denies = |cover: &&Cover| {
            cover.quarantined || !self.bindings[&cover.seat.anchor].has(Binding::AUDIT)
        };
        for (id, covers) in &self.covers {
            let Some(cover) = covers.iter().find(denies) else {
                continue;
            };
            // A socket can outlast every process of its cgroup.
            self.namespaces.entry(own).or_default();
            for thread in sockets::threads(&self.cgroups[id])? {
                if thread == 0 {
                    self.unseen.insert(cover.seat);
                } else if let Some(namespace) = Namespace::of(thread) {
                    let tenants = self.namespaces.entry(namespace).or_default();
                    tenants.seats.insert(cover.seat);
                    tenants.threads.push(thread);
                    tenants.elsewhere = namespace != own;
                }
            }
        }
        Ok(())
    }

    /// The anchors whose programs see this socket.
    pub fn of(&self, socket: &Socket) -> &[Cover] {
        // A removed cgroup has no path, but its sockets may remember their workload.
        let owners = socket.memory.iter().flat_map(|it| it.marks).map(|mark| mark.owner);
        let mut cgroups = socket.cgroup.into_iter().chain(owners);
        cgroups.find_map(|id| self.covers.get(&id)).map_or(&[], Vec::as_slice)
    }

    pub fn workload(&self, seat: Seat) -> (&Cgroup, Binding) {
        (&self.cgroups[&seat.workload], self.bindings[&seat.anchor])
    }
}
