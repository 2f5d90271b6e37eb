//! What the backstop asks [`crate::judge`] about a socket's next packet.
//!
//! The kernel runs this for a packet, and the revoker for each socket that it lists, so the two
//! cannot disagree about which flows are denied.

use bytemuck::{Pod, Zeroable};

use crate::state::{Anchor, Binding, CachedVerdict, NESTING_SLOTS, SocketState};
use crate::{Destination, Facts, Reason, TCP, UDP, Verdict};

/// Also the state of a connected UDP socket.
pub const ESTABLISHED: u32 = 1;
pub const SYN_SENT: u32 = 2;
pub const LISTEN: u32 = 10;

/// A socket and its next packet, as the egress program or sock_diag sees them.
pub trait Flow {
    /// The kernel's TCP state.
    fn state(&self) -> u32;
    /// The socket's peer, and its protocol. NAT does not change it; another connect hook may.
    fn peer(&self) -> Destination;
    /// Where the packet is going, after any NAT.
    fn packet_destination(&self, protocol: u8) -> Destination;
    /// The socket's entry in the `RECENT` map: the broker that it connected to without being given
    /// a [`SocketState`].
    fn recent_broker(&self) -> Option<Destination>;
    /// Whether the local socket that would receive what is sent to `to` is this workload's.
    fn is_received_by(&self, to: &Destination, workload: u64) -> bool;
    /// Whether `to` is the profile's own broker or, for that broker, a caller that has sent it a datagram.
    fn is_other_end(&self, _to: &Destination) -> bool {
        false
    }
}

/// The workload behind an attempt.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub id: u64,
    pub quarantined: bool,
}

/// What one anchor enforces in one generation.
#[repr(C)]
#[derive(Clone, Copy, Debug, Eq, PartialEq, Pod, Zeroable)]
pub struct InForce {
    pub binding: Binding,
    pub anchor: u64,
    pub generation: u32,
    nesting_slot: u16,
    pub epoch: u16,
}

#[inline(always)]
pub fn has_one_peer(protocol: u8, state: u32) -> bool {
    state != LISTEN && (protocol == TCP || state == ESTABLISHED)
}

/// A TCP connection's peer is fixed once it has answered. Until then, and always for UDP, another
/// socket could take the port.
#[inline(always)]
pub fn has_fixed_peer(protocol: u8, state: u32) -> bool {
    protocol == TCP && state != LISTEN && state != SYN_SENT
}

impl InForce {
    /// The generation must be read before the anchor, so that the side it picks has been written.
    #[inline(always)]
    pub fn new(generation: u32, anchor: &Anchor) -> Self {
        Self {
            binding: anchor.sides[(generation & 1) as usize],
            anchor: anchor.cgroup,
            generation,
            nesting_slot: anchor.lane as u16,
            epoch: anchor.epoch,
        }
    }

    #[inline(always)]
    pub fn verdict(&self, reason: Reason) -> Verdict {
        Verdict::of(reason, self.binding.has(Binding::AUDIT))
    }

    /// This anchor's cached verdict on a socket. `None` if the anchor has no nesting slot.
    #[inline(always)]
    pub fn cached_verdict<'a>(&self, socket_state: &'a SocketState) -> Option<&'a CachedVerdict> {
        socket_state.marks.get(self.slot_index()?)
    }

    #[inline(always)]
    pub fn cached_verdict_mut<'a>(
        &self,
        socket_state: &'a mut SocketState,
    ) -> Option<&'a mut CachedVerdict> {
        socket_state.marks.get_mut(self.slot_index()?)
    }

    #[deprecated = "renamed to `cached_verdict`"]
    pub fn mark<'a>(&self, socket_state: &'a SocketState) -> Option<&'a CachedVerdict> {
        self.cached_verdict(socket_state)
    }

    #[deprecated = "renamed to `cached_verdict_mut`"]
    pub fn mark_mut<'a>(&self, socket_state: &'a mut SocketState) -> Option<&'a mut CachedVerdict> {
        self.cached_verdict_mut(socket_state)
    }

    /// Linux 5.15 follows a second test of the slot down the branch that the first has ruled out, and
    /// then cannot see that the index is in range, unless the compiler keeps a last mask.
    #[inline(always)]
    fn slot_index(&self) -> Option<usize> {
        let nesting_slot = usize::from(self.nesting_slot);
        (nesting_slot < NESTING_SLOTS).then(|| core::hint::black_box(nesting_slot) % NESTING_SLOTS)
    }

    /// Whether the hooks have seen every change to the socket since they wrote its state.
    #[inline(always)]
    fn trusts(&self, socket_state: &SocketState) -> bool {
        self.cached_verdict(socket_state).is_none_or(|cached| cached.epoch() == self.epoch)
    }

    /// Whether the socket came from a listener, and not from a `connect`.
    #[inline(always)]
    pub fn is_accepted(&self, socket_state: &SocketState) -> bool {
        socket_state.flags & SocketState::ACCEPTED != 0 && self.trusts(socket_state)
    }

    /// Whether the packet may be a datagram that was corked for an earlier destination, under an
    /// earlier policy.
    #[inline(always)]
    pub fn may_be_left_over(&self, socket_state: &SocketState) -> bool {
        socket_state.flags & SocketState::RETARGETED != 0
            && self.cached_verdict(socket_state).is_none_or(|cached| cached.sent != self.generation)
    }

    /// The address that the process asked for, before any rewrite, wherever that is known. It
    /// always has the socket's protocol.
    #[inline(always)]
    pub fn asked(&self, flow: &impl Flow, socket_state: &SocketState) -> Destination {
        let (peer, trusted) = (flow.peer(), self.trusts(socket_state));
        if !has_one_peer(peer.protocol, flow.state()) {
            if trusted && peer.protocol == UDP && socket_state.sent.protocol != 0 {
                return socket_state.sent;
            }
            return flow.packet_destination(peer.protocol);
        }
        if self.may_be_left_over(socket_state) {
            let packet = flow.packet_destination(peer.protocol);
            if !packet.equals(&peer) {
                return packet;
            }
        }
        if !trusted {
            peer
        } else if socket_state.connected.protocol != 0 {
            socket_state.connected
        } else {
            flow.recent_broker().unwrap_or(peer)
        }
    }

    /// What the policy alone cannot tell about a packet to `asked`.
    #[inline(always)]
    pub fn facts(
        &self,
        flow: &impl Flow,
        socket_state: &SocketState,
        workload: Workload,
        asked: &Destination,
    ) -> Facts {
        // The other end may have closed since, which would make the look-up fail.
        let found_earlier = has_fixed_peer(asked.protocol, flow.state())
            && self.cached_verdict(socket_state).is_some_and(|cached| {
                cached.flags & CachedVerdict::OWN_PEER != 0 && cached.owner == workload.id
            });
        Facts {
            quarantined: workload.quarantined,
            reply: self.binding.has(Binding::INBOUND) && self.is_accepted(socket_state),
            own_listener: self.may_be_own(asked)
                && (found_earlier || flow.is_received_by(asked, workload.id)),
            own_broker: if self.binding.has(Binding::BROKER) {
                self.is_accepted(socket_state)
                    || !has_one_peer(asked.protocol, flow.state()) && flow.is_other_end(asked)
            } else {
                self.binding.has(Binding::HOST_RULES) && flow.is_other_end(asked)
            },
        }
    }

    /// Whether `own_loopback` could open this destination.
    #[inline(always)]
    pub fn may_be_own(&self, to: &Destination) -> bool {
        self.binding.has(Binding::OWN_LOOPBACK) && to.address.is_loopback()
    }
}

impl SocketState {
    /// Whether any anchor saw this workload bind or use the socket. Zero is no workload.
    #[inline(always)]
    pub fn is_owned_by(&self, workload: u64) -> bool {
        let [a, b, c, d] = &self.marks;
        a.owner == workload || b.owner == workload || c.owner == workload || d.owner == workload
    }
}
