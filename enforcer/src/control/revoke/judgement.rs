//! Decides whether the backstop would drop a connected socket's next packet.
//!
//! The reasoning is the backstop's own, from [`enforcer_common::flow`]. This only shows it a listed
//! socket in place of a packet.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::net::SocketAddr;

use bytemuck::Zeroable;
use enforcer_common::flow::{Flow, Workload};
use enforcer_common::state::{Binding, SocketState};
use enforcer_common::{Destination, UDP, Verdict};

use super::coverage::{Cover, Coverage, WorkloadRef};
use super::datagrams;
use linux::sockets::{Diag, Socket};
use loader::{SocketStates, Store};

/// How often a socket is judged again because the policy changed meanwhile.
const TRIES: usize = 4;

pub struct Judge<'a> {
    store: &'a Store,
    coverage: &'a Coverage,
    notes: SocketStates,
}

impl<'a> Judge<'a> {
    pub fn new(store: &'a Store, coverage: &'a Coverage) -> io::Result<Self> {
        Ok(Self { store, coverage, notes: store.socket_states()? })
    }

    /// The sockets that can be judged, and the workloads that have one which cannot.
    pub fn list(
        &self,
        diag: &Diag,
        protocol: u8,
    ) -> io::Result<(Vec<Socket>, BTreeSet<WorkloadRef>)> {
        Ok(match protocol {
            UDP => datagrams::recall(diag.list(UDP, None)?, self.coverage, &self.notes),
            _ => (diag.list(protocol, Some(self.notes.storage()))?, BTreeSet::new()),
        })
    }

    /// Of one namespace's sockets, those that an anchor denies, with what each had asked for.
    pub fn denied<'s>(
        &self,
        sockets: &'s [Socket],
    ) -> io::Result<Vec<(&'s Socket, WorkloadRef, Destination)>> {
        let receivers = Receivers::among(sockets);
        let mut denied = Vec::new();
        for socket in sockets.iter().filter(|it| it.is_connected()) {
            for cover in self.coverage.of(socket) {
                let recent = self.notes.recent(socket.cookie)?;
                let flow = Listed { socket, recent, receivers: &receivers };
                if let Some(asked) = self.surely_denied(cover, &flow)? {
                    denied.push((socket, cover.seat, asked));
                    break;
                }
            }
        }
        Ok(denied)
    }

    /// A reload or a detach empties the old table, which then denies everything. So a denial
    /// counts only if its table was in force both before and after it was read.
    fn surely_denied(&self, cover: &Cover, flow: &Listed<'_>) -> io::Result<Option<Destination>> {
        for _ in 0..TRIES {
            let Some(policy) = self.store.in_force(cover.seat.anchor)? else {
                break;
            };
            let memory = flow.socket.memory.unwrap_or_else(SocketState::zeroed);
            let split = policy.binding.has(Binding::CHILDREN);
            let id = if split { cover.child } else { cover.seat.anchor };
            let workload = Workload { id, quarantined: cover.quarantined };
            let asked = policy.asked(flow, &memory);
            let facts = policy.facts(flow, &memory, workload, &asked);
            let decision = self.store.judge(policy.binding.table, &asked, facts)?;
            if policy.verdict(decision.reason) != Verdict::DENY {
                break;
            }
            if self.store.in_force(cover.seat.anchor)? == Some(policy) {
                return Ok(Some(asked));
            }
        }
        Ok(None)
    }
}

/// A connected socket, as sock_diag lists it.
struct Listed<'a> {
    socket: &'a Socket,
    recent: Option<Destination>,
    receivers: &'a Receivers<'a>,
}

impl Flow for Listed<'_> {
    fn state(&self) -> u32 {
        self.socket.state()
    }

    fn peer(&self) -> Destination {
        Destination::of(self.socket.peer, self.socket.protocol)
    }

    fn packet_destination(&self, _: u8) -> Destination {
        self.peer()
    }

    fn recent_broker(&self) -> Option<Destination> {
        self.recent
    }

    fn is_received_by(&self, to: &Destination, workload: u64) -> bool {
        // Who has a UDP port can change from one datagram to the next, so its flow is left.
        if self.socket.protocol == UDP {
            return true;
        }
        let to = to.socket_address();
        let owned = |it: &&Socket| it.memory.is_some_and(|memory| memory.is_owned_by(workload));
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
