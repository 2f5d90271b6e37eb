//! Decides whether the backstop would drop a connected socket's next packet.
//!
//! This follows `is_settled` and `rejudge` in `enforcer-ebpf/src/backstop.rs`, and must change
//! with them.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::net::SocketAddr;

use bytemuck::Zeroable;
use enforcer_common::state::{Binding, Mark, Memory};
use enforcer_common::{Destination, Facts, UDP, Verdict};

use super::coverage::{Cover, Coverage, Seat};
use super::datagrams;
use crate::kernel::{InForce, SocketNotes, Store};
use crate::sockets::{Diag, Socket};

/// How often a socket is judged again because the policy changed meanwhile.
const TRIES: usize = 4;

pub struct Judge<'a> {
    store: &'a Store,
    coverage: &'a Coverage,
    notes: SocketNotes,
}

impl<'a> Judge<'a> {
    pub fn new(store: &'a Store, coverage: &'a Coverage) -> io::Result<Self> {
        Ok(Self { store, coverage, notes: store.socket_notes()? })
    }

    /// The sockets that can be judged, and the workloads that have one which cannot.
    pub fn list(&self, diag: &Diag, protocol: u8) -> io::Result<(Vec<Socket>, BTreeSet<Seat>)> {
        Ok(match protocol {
            UDP => datagrams::recall(diag.list(UDP, None)?, self.coverage, &self.notes),
            _ => (diag.list(protocol, Some(self.notes.storage()))?, BTreeSet::new()),
        })
    }

    /// Of one namespace's sockets, those that an anchor denies, with what each had asked for.
    pub fn denied<'s>(
        &self,
        sockets: &'s [Socket],
    ) -> io::Result<Vec<(&'s Socket, Seat, Destination)>> {
        let receivers = Receivers::among(sockets);
        let mut denied = Vec::new();
        for socket in sockets.iter().filter(|it| it.is_connected()) {
            for cover in self.coverage.of(socket) {
                let asked = self.asked(socket)?;
                if self.surely_denies(cover, &Flow { socket, asked, receivers: &receivers })? {
                    denied.push((socket, cover.seat, asked));
                    break;
                }
            }
        }
        Ok(denied)
    }

    fn asked(&self, socket: &Socket) -> io::Result<Destination> {
        Ok(match socket.memory.map(|it| it.connected).filter(|it| it.protocol != 0) {
            Some(connected) => connected,
            None => self.notes.recent(socket.cookie)?.unwrap_or_else(|| peer(socket)),
        })
    }

    /// A reload or a detach empties the old table, which then denies everything. So a denial
    /// counts only if its table was in force both before and after it was read.
    fn surely_denies(&self, cover: &Cover, flow: &Flow<'_>) -> io::Result<bool> {
        for _ in 0..TRIES {
            let Some(policy) = self.store.in_force(cover.seat.anchor)? else {
                break;
            };
            if !self.denies(policy, cover, flow)? {
                break;
            }
            if self.store.in_force(cover.seat.anchor)? == Some(policy) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn denies(&self, policy: InForce, cover: &Cover, flow: &Flow<'_>) -> io::Result<bool> {
        let (InForce { generation, lane, binding }, socket) = (policy, flow.socket);
        let settled = match &socket.memory {
            Some(memory) => memory.marks[lane].passed == generation,
            None => self.store.is_endpoint(binding.table, peer(socket))?,
        };
        if settled && !cover.quarantined {
            return Ok(false);
        }
        let memory = socket.memory.unwrap_or_else(Memory::zeroed);
        let workload = if binding.has(Binding::CHILDREN) { cover.child } else { cover.seat.anchor };
        let known_own = !socket.is_calling() && memory.marks[lane].flags & Mark::OWN_PEER != 0;
        let facts = Facts {
            quarantined: cover.quarantined,
            reply: binding.has(Binding::INBOUND) && memory.flags & Memory::ACCEPTED != 0,
            own_listener: binding.has(Binding::OWN_LOOPBACK)
                && flow.asked.address.is_loopback()
                // Who has a UDP port can change from one datagram to the next.
                && (socket.protocol == UDP || known_own || flow.leads_to(workload, lane)),
        };
        let reason = self.store.judge(binding.table, &flow.asked, facts)?.reason;
        Ok(Verdict::of(reason, binding.has(Binding::AUDIT)) == Verdict::DENY)
    }
}

fn peer(socket: &Socket) -> Destination {
    Destination::of(socket.peer, socket.protocol)
}

struct Flow<'a> {
    socket: &'a Socket,
    asked: Destination,
    receivers: &'a Receivers<'a>,
}

impl Flow<'_> {
    /// Whether the socket that would receive its packets belongs to this workload.
    fn leads_to(&self, workload: u64, lane: usize) -> bool {
        let to = self.asked.socket_address();
        let owned = |it: &&Socket| it.memory.is_some_and(|it| it.marks[lane].owner == workload);
        if let Some(other_end) = self.receivers.connected.get(&(to, self.socket.local)) {
            return owned(other_end);
        }
        let listeners = self.receivers.listening.get(&to.port()).into_iter().flatten();
        listeners.filter(|it| it.local == to || it.local.ip().is_unspecified()).any(owned)
    }
}

/// Stands in for the kernel's socket look-up.
#[derive(Default)]
struct Receivers<'a> {
    connected: HashMap<(SocketAddr, SocketAddr), &'a Socket>,
    listening: HashMap<u16, Vec<&'a Socket>>,
}

impl<'a> Receivers<'a> {
    fn among(sockets: &'a [Socket]) -> Self {
        let mut receivers = Self::default();
        // A handshake in progress has no cgroup. Its listener answers for it.
        for socket in sockets.iter().filter(|it| it.cgroup.is_some()) {
            if socket.is_listening() {
                receivers.listening.entry(socket.local.port()).or_default().push(socket);
            } else if socket.local.ip().is_loopback() {
                receivers.connected.insert((socket.local, socket.peer), socket);
            }
        }
        receivers
    }
}
