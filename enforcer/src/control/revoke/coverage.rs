//! Which anchors lie above each cgroup, and which network namespaces their processes are in.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;

use enforcer_common::state::Binding;

use linux::cgroup::{Cgroup, Walk};
use linux::sockets::{self, Namespace, Socket};
use loader::{Observed, Store};

/// A workload under one of its anchors.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct WorkloadRef {
    pub anchor: u64,
    /// The anchor or its child, whichever records name.
    workload: u64,
}

/// How one anchor covers a cgroup.
#[derive(Clone, Copy)]
pub struct Cover {
    pub seat: WorkloadRef,
    /// The anchor's child on the way to the cgroup, or the anchor itself.
    pub child: u64,
    pub quarantined: bool,
}

/// Who is in a network namespace, leaving out those who are denied nothing.
#[derive(Default)]
pub struct Tenants {
    pub seats: BTreeSet<WorkloadRef>,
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
    pub unseen: BTreeSet<WorkloadRef>,
    /// Those with a cgroup that cannot be read, and why. It is no reason to pass over the rest.
    pub unread: BTreeMap<WorkloadRef, io::Error>,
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
            let cover = |child: u64| {
                let quarantined = [anchor.id, child].iter().any(|id| quarantines.contains_key(id));
                let apart = binding.has(Binding::CHILDREN) || quarantines.contains_key(&child);
                let workload = if apart { child } else { anchor.id };
                Cover { seat: WorkloadRef { anchor: anchor.id, workload }, child, quarantined }
            };
            let (children, failure) = match anchor.children() {
                Ok(children) => (children, None),
                Err(error) => (Vec::new(), Some(error)),
            };
            coverage.add(cover(anchor.id), Walk { found: vec![anchor.clone()], failure });
            children.iter().for_each(|child| coverage.add(cover(child.id), child.walk()));
        }
        coverage.find_namespaces()?;
        Ok(coverage)
    }

    fn add(&mut self, cover: Cover, walk: Walk) {
        self.unread.extend(walk.failure.map(|error| (cover.seat, error)));
        for cgroup in walk.found {
            self.covers.entry(cgroup.id).or_default().push(cover);
            self.cgroups.insert(cgroup.id, cgroup);
        }
    }

    fn find_namespaces(&mut self) -> io::Result<()> {
        let own = Namespace::own()?;
        for id in self.covers.keys() {
            let Some((cgroup, cover)) = self.restricted(*id) else {
                continue;
            };
            let threads = sockets::threads(cgroup).unwrap_or_else(|error| {
                self.unread.insert(cover.seat, error);
                Vec::new()
            });
            // A socket can outlast every process of its cgroup.
            self.namespaces.entry(own).or_default();
            for thread in threads {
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

    /// A cgroup that can be denied anything, with the anchor that quarantines it or else the
    /// innermost that enforces.
    pub fn restricted(&self, id: u64) -> Option<(&Cgroup, Cover)> {
        let covers = || self.covers.get(&id).into_iter().flatten();
        let enforces = |cover: &&Cover| !self.bindings[&cover.seat.anchor].has(Binding::AUDIT);
        let cover = covers().find(|it| it.quarantined).or_else(|| covers().find(enforces))?;
        Some((&self.cgroups[&id], *cover))
    }

    /// The anchors whose programs see this socket.
    pub fn of(&self, socket: &Socket) -> &[Cover] {
        // A removed cgroup has no path, but its sockets may remember their workload.
        let owners = socket.memory.iter().flat_map(|it| it.marks).map(|mark| mark.owner);
        let mut cgroups = socket.cgroup.into_iter().chain(owners);
        cgroups.find_map(|id| self.covers.get(&id)).map_or(&[], Vec::as_slice)
    }

    pub fn workload(&self, seat: WorkloadRef) -> (&Cgroup, Binding) {
        (&self.cgroups[&seat.workload], self.bindings[&seat.anchor])
    }
}
