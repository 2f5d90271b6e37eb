//! Finds out what connected UDP sockets asked for, since sock_diag gives storage only for TCP.
//!
//! The storage can be read through a copy of the owner's descriptor. Failing that, the socket's
//! peer is what it asked for, unless another tool's connect hook could have rewritten it.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::os::fd::AsFd;

use super::coverage::{Coverage, WorkloadRef};
use linux::cgroup::Cgroup;
use linux::sockets::{Socket, holder};
use loader::SocketStates;

/// Returns the connected sockets that can be judged, with their storage where it could be read. Also
/// returns the workloads that have a socket which cannot be judged.
pub fn with_storage(
    sockets: Vec<Socket>,
    coverage: &Coverage,
    states: &SocketStates,
) -> (Vec<Socket>, BTreeSet<WorkloadRef>) {
    let mut groups = HashMap::<_, HashMap<_, _>>::new();
    for socket in sockets.into_iter().filter(Socket::is_connected) {
        groups.entry(socket.cgroup).or_default().insert(socket.inode, socket);
    }
    let (mut known, mut unknown) = (Vec::new(), BTreeSet::new());
    for (id, mut unread) in groups {
        let Some((cgroup, cover)) = id.and_then(|id| coverage.restricted(id)) else {
            continue;
        };
        // Whatever this leaves unread is dealt with below.
        let _ = read(cgroup, states, &mut unread, &mut known);
        if unread.is_empty() || cover.quarantined || states.is_only_connect_hook(cgroup) {
            known.extend(unread.into_values());
        } else {
            unknown.insert(cover.workload);
        }
    }
    (known, unknown)
}

/// Moves each socket that a process of the cgroup holds from `unread` to `known`.
fn read(
    cgroup: &Cgroup,
    states: &SocketStates,
    unread: &mut HashMap<u64, Socket>,
    known: &mut Vec<Socket>,
) -> io::Result<()> {
    for process in cgroup.processes()? {
        for (descriptor, target) in holder::descriptors(process).unwrap_or_default() {
            if let Some(inode) = holder::inode(&target).filter(|inode| unread.contains_key(inode))
                && let Ok(copy) = holder::borrow(process, descriptor, inode)
            {
                let state = states.of(copy.as_fd())?;
                known.extend(unread.remove(&inode).map(|socket| socket.with_storage(state)));
            }
        }
    }
    Ok(())
}
