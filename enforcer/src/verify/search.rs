//! Goes through every process of the workloads, and gathers what is true of each into gaps.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use enforcer_common::state::Binding;
use rustix::thread::CapabilitySet;

use super::access::AccessChecks;
use super::gap::{Gap, GapKind};
use super::process::{Credentials, Process, has_ended};
use super::sockets::{HeldSocket, Owner, SocketTable};
use crate::control::workloads::Workload;
use linux::cgroup::Walk;
use linux::sockets::{self, holder};
use loader::{SocketStates, Store};

/// Each of these sends packets past the hooks, or removes them.
const CAPABILITIES: [(CapabilitySet, &str); 5] = [
    (CapabilitySet::NET_RAW, "CAP_NET_RAW"),
    (CapabilitySet::NET_ADMIN, "CAP_NET_ADMIN"),
    (CapabilitySet::SYS_ADMIN, "CAP_SYS_ADMIN"),
    (CapabilitySet::BPF, "CAP_BPF"),
    (CapabilitySet::SYS_MODULE, "CAP_SYS_MODULE"),
];
/// The start of an executable's name, and what it is part of.
const RUNTIMES: [(&str, &str); 10] = [
    ("runsc", "gVisor"),
    ("containerd-shim-runsc", "gVisor"),
    ("containerd-shim-kata", "Kata Containers"),
    ("kata-runtime", "Kata Containers"),
    ("qemu-system-", "a virtual machine"),
    ("qemu-kvm", "a virtual machine"),
    ("cloud-hypervisor", "a virtual machine"),
    ("firecracker", "a virtual machine"),
    ("crosvm", "a virtual machine"),
    ("stratovirt", "a virtual machine"),
];
const PACKET_DEVICES: [&str; 3] = ["/dev/net/tun", "/dev/vhost-net", "/dev/vhost-vsock"];
/// How long a new socket has to bind or connect, before it counts as staying unbound.
const BIND_TIMEOUT: Duration = Duration::from_millis(200);

/// The gaps of each workload, in the same order.
pub fn gaps(store: &Store, workloads: &[&Workload]) -> Result<Vec<Vec<Gap>>> {
    let states = SocketStates::open(store.dir()).context("cannot read the sockets' state")?;
    let mut access = AccessChecks::default();
    let search = |workload: &&Workload| Search::through(workload, &mut access);
    let mut searches: Vec<_> = workloads.iter().map(search).collect();

    let holders = || searches.iter().flat_map(|search| &search.holders);
    let mut table = SocketTable::read(holders().map(|(process, _)| process))?;
    if holders().flat_map(|(_, held)| held).any(|held| held.is_judged() && !table.has(held)) {
        std::thread::sleep(BIND_TIMEOUT);
        table = SocketTable::read(holders().map(|(process, _)| process))?;
    }
    for (search, workload) in searches.iter_mut().zip(workloads) {
        let cgroups = workload.cgroup.walk().found.iter().map(|cgroup| cgroup.id).collect();
        let owner = Owner { workload, cgroups, states: &states };
        for (process, sockets) in std::mem::take(&mut search.holders) {
            for finding in sockets.iter().filter_map(|socket| socket.gap(&process, &owner, &table))
            {
                search.add(&process, finding);
            }
        }
    }
    let gap = |((kind, detail), processes)| Gap { kind, detail, processes };
    Ok(searches.into_iter().map(|search| search.found.into_iter().map(gap).collect()).collect())
}

#[derive(Default)]
struct Search {
    found: BTreeMap<(GapKind, String), BTreeSet<(u32, String)>>,
    /// Their sockets are judged last, against one table for all workloads.
    holders: Vec<(Process, Vec<HeldSocket>)>,
}

impl Search {
    fn through(workload: &Workload, access: &mut AccessChecks) -> Self {
        let (mut search, mut seen) = (Self::default(), HashSet::new());
        let Walk { found, mut failure } = members(workload);
        for cgroup in found {
            let threads = sockets::threads(&cgroup).map_err(|error| failure = Some(error));
            for thread in threads.unwrap_or_default() {
                let examined = Process::read(thread).and_then(|process| {
                    let alike =
                        !seen.insert((process.id, process.credentials.clone(), process.network));
                    if alike { Ok(()) } else { search.examine(process, workload, access) }
                });
                let cause = match examined {
                    _ if thread == 0 => "it is outside this PID namespace".to_owned(),
                    Err(error) if !has_ended(thread, &error) => error.to_string(),
                    _ => continue,
                };
                let detail = format!("has a process that cannot be examined: {cause}");
                search.found.entry((GapKind::Unchecked, detail)).or_default();
            }
        }
        if let Some(error) = failure {
            let detail = format!("has a cgroup that cannot be examined: {error}");
            search.found.entry((GapKind::Unchecked, detail)).or_default();
        }
        search
    }

    fn examine(
        &mut self,
        process: Process,
        workload: &Workload,
        access: &mut AccessChecks,
    ) -> io::Result<()> {
        let mut add = |kind, detail: String| self.add(&process, (kind, detail));
        if process.credentials.uids.contains(&0) {
            add(GapKind::Root, "runs as root".into());
        }
        let Credentials { capabilities, over_own_network, .. } = process.credentials;
        let over_own_network =
            over_own_network & (CapabilitySet::NET_RAW | CapabilitySet::NET_ADMIN);
        for (set, place) in [(capabilities, ""), (over_own_network, " over its own network")] {
            let held = CAPABILITIES.iter().filter(|(capability, _)| set.contains(*capability));
            let names: Vec<_> = held.map(|(_, name)| *name).collect();
            if !names.is_empty() {
                add(GapKind::Capability, format!("has {}{place}", names.join(", ")));
            }
        }
        let (program, descriptors) = (process.program()?, holder::descriptors(process.thread)?);
        let named =
            RUNTIMES.iter().find(|(start, _)| program.starts_with(start)).map(|runtime| runtime.1);
        let has_guest =
            descriptors.iter().any(|(_, target)| target == Path::new("anon_inode:kvm-vm"));
        if let Some(runtime) = named.or(has_guest.then_some("a virtual machine")) {
            add(GapKind::OwnNetworkStack, format!("runs {runtime}"));
        }
        let mut sockets = Vec::new();
        for (descriptor, target) in &descriptors {
            if PACKET_DEVICES.iter().any(|device| target == Path::new(device)) {
                add(GapKind::UnhookedSocket, format!("holds {}", target.display()));
            }
            sockets.extend(HeldSocket::at(&process, *descriptor, target));
        }
        self.holders.push((process.clone(), sockets));
        access
            .of(&process, &workload.anchor)?
            .into_iter()
            .for_each(|finding| self.add(&process, finding));
        Ok(())
    }

    fn add(&mut self, process: &Process, finding: (GapKind, String)) {
        self.found.entry(finding).or_default().insert((process.id, process.name.clone()));
    }
}

/// The cgroups whose processes are this workload's, and no sibling's or prover's.
fn members(workload: &Workload) -> Walk {
    let split = workload.binding.has(Binding::CHILDREN) && workload.cgroup == workload.anchor;
    let mut walk = match split {
        true => Walk { found: vec![workload.cgroup.clone()], failure: None },
        false => workload.cgroup.walk(),
    };
    walk.found.retain(|cgroup| !crate::control::workloads::is_proof(cgroup));
    walk
}
