//! Judges the sockets that a process holds: their kind, the cgroup that made them, and listeners.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::fd::{AsFd, RawFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use enforcer_common::state::Binding;
use enforcer_common::{TCP, UDP};

use super::gap::GapKind;
use super::process::Process;
use crate::control::workloads::Workload;
use linux::sockets::holder::{borrow, inode};
use linux::sockets::{Namespace, Socket};
use loader::SocketStates;

/// The kernel's names, less any `v6`, for the sockets that our hooks judge.
const JUDGED: [&str; 3] = ["TCP", "UDP", "MPTCP"];
/// Those that do not leave the host.
const LOCAL: [&str; 4] = ["UNIX", "UNIX-STREAM", "NETLINK", "ALG"];

/// A socket in a process's descriptor table.
pub struct HeldSocket {
    descriptor: RawFd,
    inode: u64,
    protocol: String,
}

/// The IP sockets that sock_diag lists, by inode. It lists none that is unbound or closed.
pub struct SocketTable {
    sockets: HashMap<u64, Socket>,
    /// The namespaces that could not be listed, and why.
    failures: HashMap<Namespace, String>,
}

impl SocketTable {
    /// Lists our own network namespace, and those that the processes are in.
    pub fn read<'a>(processes: impl Iterator<Item = &'a Process>) -> io::Result<Self> {
        let mut namespaces = BTreeMap::from([(Namespace::own()?, Vec::new())]);
        for (namespace, thread) in
            processes.filter_map(|process| Some((process.network?, process.thread)))
        {
            namespaces.entry(namespace).or_default().push(thread);
        }
        let mut table = Self { sockets: HashMap::new(), failures: HashMap::new() };
        for (namespace, threads) in namespaces {
            if let Err(error) = table.add(namespace, &threads) {
                table.failures.insert(namespace, error.to_string());
            }
        }
        Ok(table)
    }

    fn add(&mut self, namespace: Namespace, threads: &[u32]) -> io::Result<()> {
        if let Some(diag) = namespace.diag(threads)? {
            // Without that module, an MPTCP socket is of unknown origin.
            let mptcp = diag.list_mptcp().unwrap_or_default();
            let all = [diag.list(TCP, None)?, diag.list(UDP, None)?, mptcp];
            self.sockets.extend(all.into_iter().flatten().map(|socket| (socket.inode, socket)));
        }
        Ok(())
    }

    pub fn has(&self, held: &HeldSocket) -> bool {
        self.sockets.contains_key(&held.inode)
    }
}

/// A workload, as the owner of sockets.
pub struct Owner<'a> {
    pub workload: &'a Workload,
    /// The ids of its cgroup and of all below.
    pub cgroups: HashSet<u64>,
    pub states: &'a SocketStates,
}

impl HeldSocket {
    /// `None` if the descriptor is not a socket that could leave the host, or has been closed.
    pub fn at(process: &Process, descriptor: RawFd, target: &Path) -> Option<Self> {
        let inode = inode(target)?;
        let name = xattr::get_deref(link(process, descriptor), "system.sockprotoname").ok()??;
        let name = String::from_utf8_lossy(&name);
        let protocol = name.trim_end_matches('\0').trim_end_matches("v6");
        (!LOCAL.contains(&protocol)).then(|| Self { descriptor, inode, protocol: protocol.into() })
    }

    pub fn is_judged(&self) -> bool {
        JUDGED.contains(&self.protocol.as_str())
    }

    pub fn gap(
        &self,
        process: &Process,
        owner: &Owner,
        table: &SocketTable,
    ) -> Option<(GapKind, String)> {
        let protocol = &self.protocol;
        if !self.is_judged() {
            return Some((
                GapKind::UnhookedSocket,
                format!("holds a socket of the kind {protocol}"),
            ));
        }
        let Some(socket) = table.sockets.get(&self.inode) else {
            return self.unlisted(process, owner, table);
        };
        let own = socket.cgroup.is_some_and(|id| owner.cgroups.contains(&id));
        if !own {
            let (side, address) =
                if socket.is_connected() { ("to", socket.peer) } else { ("on", socket.local) };
            let detail = format!("holds a {protocol} socket {side} {address} from another cgroup");
            return Some((GapKind::OutsideSocket, detail));
        }
        let open = socket.is_listening()
            && owner.workload.binding.has(Binding::INBOUND)
            && !socket.local.ip().is_loopback();
        open.then(|| (GapKind::OpenListener, format!("listens on {}", socket.local)))
    }

    fn unlisted(
        &self,
        process: &Process,
        owner: &Owner,
        table: &SocketTable,
    ) -> Option<(GapKind, String)> {
        if let Some(error) = process.network.and_then(|namespace| table.failures.get(&namespace)) {
            return Some((
                GapKind::Unchecked,
                format!("has sockets that cannot be listed: {error}"),
            ));
        }
        let vouched = self.was_judged(process, owner).unwrap_or(false);
        let still =
            fs::read_link(link(process, self.descriptor)).ok().and_then(|target| inode(&target));
        let detail = format!("holds a {} socket whose origin cannot be told", self.protocol);
        (!vouched && still == Some(self.inode)).then_some((GapKind::UnknownSocket, detail))
    }

    /// sock_diag lists no connection that was reset, but its socket state shows that our hooks saw it.
    fn was_judged(&self, process: &Process, owner: &Owner) -> io::Result<bool> {
        let socket = borrow(process.id, self.descriptor, self.inode)?;
        Ok(match owner.states.of(socket.as_fd())? {
            Some(state) if state.marks.iter().any(|cached| cached.owner != 0) => {
                state.marks.iter().any(|cached| owner.cgroups.contains(&cached.owner))
            }
            _ => owner.states.recent(rustix::net::sockopt::socket_cookie(&socket)?)?.is_some(),
        })
    }
}

fn link(process: &Process, descriptor: RawFd) -> PathBuf {
    process.path(&format!("fd/{descriptor}"))
}
