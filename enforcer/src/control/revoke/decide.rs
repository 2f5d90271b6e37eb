//! Decides which connected sockets would have their next packet dropped by the backstop.
//!
//! The reasoning is the backstop's own, from [`enforcer_common::flow`], applied to a listed socket in
//! place of a packet. Nothing here makes a system call: sockets and coverage are values, and the
//! policy comes through [`Policies`].

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::SocketAddr;

use bytemuck::Zeroable;
use enforcer_common::broker::BrokerAddress;
use enforcer_common::flow::{Flow, InForce, Workload};
use enforcer_common::state::{Binding, SocketState};
use enforcer_common::table::TableId;
use enforcer_common::{Decision, Destination, Facts, UDP, Verdict};
use linux::sockets::Socket;

use super::coverage::{Cover, Coverage, WorkloadRef};

/// How often a socket is judged, at most, while the policy keeps changing.
const TRIES: usize = 4;

/// What the kernel's maps say. Any answer may change from one call to the next.
pub trait Policies {
    /// `None` if the cgroup is no longer an anchor.
    fn in_force(&self, anchor: u64) -> io::Result<Option<InForce>>;
    /// The verdict function, over one table.
    fn judge(&self, table: TableId, asked: &Destination, facts: Facts) -> io::Result<Decision>;
    /// The broker that a socket with no state asked for.
    fn recent_broker(&self, cookie: u64) -> io::Result<Option<Destination>>;
    /// Where a profile's own broker listens.
    fn own_broker(&self, profile: u32) -> io::Result<Option<BrokerAddress>>;
}

/// A socket to abort.
pub struct Denied<'a> {
    pub socket: &'a Socket,
    /// Under the innermost anchor that denies it.
    pub workload: WorkloadRef,
    /// The address that its process asked for, before any rewrite.
    pub asked: Destination,
}

/// Picks from one network namespace's sockets those that an anchor denies.
pub fn denied<'a>(
    sockets: &'a [Socket],
    coverage: &Coverage,
    policies: &impl Policies,
) -> io::Result<Vec<Denied<'a>>> {
    let receivers = Receivers::among(sockets);
    let mut denied = Vec::new();
    for socket in sockets.iter().filter(|socket| socket.is_connected()) {
        for cover in coverage.of(socket) {
            let recent = policies.recent_broker(socket.cookie)?;
            let flow = Listed { socket, recent, own_broker: None, receivers: &receivers };
            if let Some(asked) = confirmed_denial(&flow, cover, policies)? {
                denied.push(Denied { socket, workload: cover.workload, asked });
                break;
            }
        }
    }
    Ok(denied)
}

/// Keeps those of the sockets that a later listing still shows connected to the same peer.
pub fn still_connected<'a>(mut earlier: Vec<Denied<'a>>, later: &[Socket]) -> Vec<Denied<'a>> {
    let flow = |socket: &Socket| (socket.cookie, socket.peer);
    let flows: HashSet<_> = later.iter().filter(|socket| socket.is_connected()).map(flow).collect();
    earlier.retain(|denied| flows.contains(&flow(denied.socket)));
    earlier
}

/// A reload or a detach empties the old table, which then denies everything. So a denial counts
/// only if the same policy was in force both before and after its table was read.
fn confirmed_denial(
    flow: &Listed<'_>,
    cover: &Cover,
    policies: &impl Policies,
) -> io::Result<Option<Destination>> {
    let anchor = cover.workload.anchor;
    for _ in 0..TRIES {
        let Some(policy) = policies.in_force(anchor)? else {
            break;
        };
        let has_broker = policy.binding.has(Binding::HOST_RULES);
        let own_broker = has_broker.then(|| policies.own_broker(policy.binding.profile));
        let flow = Listed { own_broker: own_broker.transpose()?.flatten(), ..*flow };
        let (asked, facts) = flow.question(cover, &policy);
        let decision = policies.judge(policy.binding.table, &asked, facts)?;
        if policy.verdict(decision.reason) != Verdict::DENY {
            break;
        }
        if policies.in_force(anchor)? == Some(policy) {
            return Ok(Some(asked));
        }
    }
    Ok(None)
}

/// A connected socket, as sock_diag lists it.
struct Listed<'a> {
    socket: &'a Socket,
    recent: Option<Destination>,
    own_broker: Option<BrokerAddress>,
    receivers: &'a Receivers<'a>,
}

impl Listed<'_> {
    /// What the backstop would ask the verdict function about this socket's next packet.
    fn question(&self, cover: &Cover, policy: &InForce) -> (Destination, Facts) {
        let state = self.socket.storage.unwrap_or_else(SocketState::zeroed);
        let id = if policy.binding.has(Binding::CHILDREN) { cover.child } else { policy.anchor };
        let workload = Workload { id, quarantined: cover.quarantined };
        let asked = policy.asked(self, &state);
        (asked, policy.facts(self, &state, workload, &asked))
    }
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

    fn is_other_end(&self, to: &Destination) -> bool {
        self.own_broker.is_some_and(|broker| broker.is_at(to))
    }

    fn is_received_by(&self, to: &Destination, workload: u64) -> bool {
        // A UDP port's owner can change from one datagram to the next, so such a flow is never aborted.
        if self.socket.protocol == UDP {
            return true;
        }
        let to = to.socket_address();
        let owned =
            |receiver: &&Socket| receiver.storage.is_some_and(|state| state.is_owned_by(workload));
        if let Some(other_end) = self.receivers.connected.get(&(to, self.socket.local)) {
            return owned(other_end);
        }
        let listeners = self.receivers.listening.get(&to.port()).into_iter().flatten();
        listeners
            .filter(|listener| listener.local == to || listener.local.ip().is_unspecified())
            .any(owned)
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
        // A handshake in progress has no cgroup. Its listener counts in its place.
        for socket in sockets.iter().filter(|socket| socket.cgroup.is_some()) {
            if socket.is_listening() {
                receivers.listening.entry(socket.local.port()).or_default().push(socket);
            } else if socket.local.ip().is_loopback() {
                receivers.connected.insert((socket.local, socket.peer), socket);
            }
        }
        receivers
    }
}
