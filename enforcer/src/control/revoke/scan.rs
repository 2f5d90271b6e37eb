//! Reads the covered cgroups from the host, and finds the network namespaces of their processes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

use linux::cgroup::Walk;
use linux::sockets::{self, Namespace};
use loader::{Observed, Store};

use super::coverage::{Coverage, WorkloadRef};

/// The workloads in one network namespace, leaving out those that are denied nothing.
#[derive(Default)]
pub struct Members {
    pub workloads: BTreeSet<WorkloadRef>,
    pub threads: Vec<u32>,
    /// Whether the namespace is another than ours.
    pub is_foreign: bool,
}

#[derive(Default)]
pub struct Scan {
    pub coverage: Coverage,
    pub namespaces: BTreeMap<Namespace, Members>,
    /// The workloads with a process outside our PID namespace.
    pub unseen: BTreeSet<WorkloadRef>,
    /// The workloads with a cgroup that cannot be read, and why. Their other cgroups are still read.
    pub unread: BTreeMap<WorkloadRef, io::Error>,
}

impl Scan {
    pub fn read(store: &Store, observed: &Observed) -> io::Result<Self> {
        let quarantines = store.quarantined()?;
        let mut scan = Self::default();
        let mut anchors: Vec<_> =
            observed.anchors.values().filter_map(|covered| covered.cgroup.as_ref()).collect();
        anchors.sort_by_key(|anchor| Reverse(anchor.depth()));
        for anchor in anchors {
            let Some(policy) = store.policy_maps().in_force(anchor.id)? else {
                continue;
            };
            let mut add = |child: u64, Walk { found, failure }| {
                let workload = scan.coverage.add_branch(
                    (anchor.id, policy.binding),
                    child,
                    found,
                    &quarantines,
                );
                scan.unread.extend(failure.map(|error| (workload, error)));
            };
            let (children, failure) = match anchor.children() {
                Ok(children) => (children, None),
                Err(error) => (Vec::new(), Some(error)),
            };
            add(anchor.id, Walk { found: vec![anchor.clone()], failure });
            children.iter().for_each(|child| add(child.id, child.walk()));
        }
        scan.find_namespaces()?;
        Ok(scan)
    }

    fn find_namespaces(&mut self) -> io::Result<()> {
        let own = Namespace::own()?;
        for (cgroup, cover) in self.coverage.all_restricted() {
            let threads = sockets::threads(cgroup).unwrap_or_else(|error| {
                self.unread.insert(cover.workload, error);
                Vec::new()
            });
            // Our own namespace is always listed, since a socket can outlast its cgroup's processes.
            self.namespaces.entry(own).or_default();
            for thread in threads {
                if thread == 0 {
                    self.unseen.insert(cover.workload);
                } else if let Some(namespace) = Namespace::of(thread) {
                    let members = self.namespaces.entry(namespace).or_default();
                    members.workloads.insert(cover.workload);
                    members.threads.push(thread);
                    members.is_foreign = namespace != own;
                }
            }
        }
        Ok(())
    }
}
