//! Judges the sockets that a process holds: their kind, the cgroup that made them, and listeners.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::fd::{AsFd, RawFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use enforcer_common::state::Binding;
use enforcer_common::{TCP, UDP};

use super::gap::Kind;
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
pub struct Held {
    descriptor: RawFd,
    inode: u64,
    protocol: String,
}

/// The IP sockets that sock_diag lists, by inode. It lists none that is unbound or closed.
pub struct Census {
    sockets: HashMap<u64, Socket>,
    /// The namespaces that could not be listed, and why.
    failures: HashMap<Namespace, String>,
}

impl Census {
    /// Of our own namespace, and those that the processes are in.
    pub fn take<'a>(processes: impl Iterator<Item = &'a Process>) -> io::Result<Self> {
        let mut namespaces = BTreeMap::from([(Namespace::own()?, Vec::new())]);
        for (namespace, thread) in processes.filter_map(|it| Some((it.network?, it.thread))) {
            namespaces.entry(namespace).or_default().push(thread);
        }
        let mut census = Self { sockets: HashMap::new(), failures: HashMap::new() };
        for (namespace, threads) in namespaces {
            if let Err(error) = census.add(namespace, &threads) {
                census.failures.insert(namespace, error.to_string());
            }
        }
        Ok(census)
    }

    fn add(&mut self, namespace: Namespace, threads: &[u32]) -> io::Result<()> {
        if let Some(diag) = namespace.diag(threads)? {
            // Without that module, an MPTCP socket is of unknown origin.
            let mptcp = diag.list_mptcp().unwrap_or_default();
            let all = [diag.list(TCP, None)?, diag.list(UDP, None)?, mptcp];
            self.sockets.extend(all.into_iter().flatten().map(|it| (it.inode, it)));
        }
        Ok(())
    }

    pub fn has(&self, held: &Held) -> bool {
        self.sockets.contains_key(&held.inode)
    }
}

/// A workload, as the owner of sockets.
pub struct Owner<'a> {
    pub workload: &'a Workload,
    /// The ids of its cgroup and of all below.
    pub cgroups: HashSet<u64>,
    pub notes: &'a SocketStates,
}

impl Held {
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

    pub fn gap(&self, process: &Process, owner: &Owner, census: &Census) -> Option<(Kind, String)> {
        let protocol = &self.protocol;
        if !self.is_judged() {
            return Some((Kind::UnhookedSocket, format!("holds a socket of the kind {protocol}")));
        }
        let Some(socket) = census.sockets.get(&self.inode) else {
            return self.unlisted(process, owner, census);
        };
        let own = socket.cgroup.is_some_and(|id| owner.cgroups.contains(&id));
        if !own {
            let (side, address) =
                if socket.is_connected() { ("to", socket.peer) } else { ("on", socket.local) };
            let detail = format!("holds a {protocol} socket {side} {address} from another cgroup");
            return Some((Kind::OutsideSocket, detail));
        }
        let open = socket.is_listening()
            && owner.workload.binding.has(Binding::INBOUND)
            && !socket.local.ip().is_loopback();
        open.then(|| (Kind::OpenListener, format!("listens on {}", socket.local)))
    }

    fn unlisted(
        &self,
        process: &Process,
        owner: &Owner,
        census: &Census,
    ) -> Option<(Kind, String)> {
        if let Some(error) = process.network.and_then(|it| census.failures.get(&it)) {
            return Some((Kind::Unchecked, format!("has sockets that cannot be listed: {error}")));
        }
        let vouched = self.was_judged(process, owner).unwrap_or(false);
        let still = fs::read_link(link(process, self.descriptor)).ok().and_then(|it| inode(&it));
        let detail = format!("holds a {} socket whose origin cannot be told", self.protocol);
        (!vouched && still == Some(self.inode)).then_some((Kind::UnknownSocket, detail))
    }

    /// A connection that was reset is in no list either, but our hooks have left notes on it.
    fn was_judged(&self, process: &Process, owner: &Owner) -> io::Result<bool> {
        let socket = borrow(process.id, self.descriptor, self.inode)?;
        Ok(match owner.notes.of(socket.as_fd())? {
            Some(memory) if memory.marks.iter().any(|mark| mark.owner != 0) => {
                memory.marks.iter().any(|mark| owner.cgroups.contains(&mark.owner))
            }
            _ => owner.notes.recent(rustix::net::sockopt::socket_cookie(&socket)?)?.is_some(),
        })
    }
}

fn link(process: &Process, descriptor: RawFd) -> PathBuf {
    process.path(&format!("fd/{descriptor}"))
}
