//! The verdict on each outgoing packet, for what the hooks in the system call cannot see:
//! sockets older than the attach, flows whose rule is gone, replies and source routes.
//!
//! It runs after NAT, so it judges the address that the process asked for wherever that is known,
//! and the packet's own address only otherwise.

use bytemuck::Zeroable;
use enforcer_common::flow::{Flow, LISTEN, SYN_SENT, has_fixed_peer, has_one_peer};
use enforcer_common::state::{Binding, CachedVerdict, SocketState};
use enforcer_common::{Decision, Destination, Facts, Reason, TCP, Verdict};

use crate::packet::Packet;
use crate::scope::Scope;
use crate::socket::Socket;
use crate::{capture, global, maps, report};

/// A packet on its way out, and its socket.
#[derive(Clone, Copy)]
pub struct Outgoing {
    pub packet: Packet,
    pub socket: Socket,
}

impl Flow for Outgoing {
    #[inline(always)]
    fn state(&self) -> u32 {
        self.socket.state()
    }

    #[inline(always)]
    fn peer(&self) -> Destination {
        self.socket.peer()
    }

    #[inline(always)]
    fn packet_destination(&self, protocol: u8) -> Destination {
        self.packet.destination(protocol)
    }

    #[inline(always)]
    fn recent_broker(&self) -> Option<Destination> {
        maps::recent(self.packet.cookie())
    }

    #[inline(always)]
    fn is_received_by(&self, to: &Destination, workload: u64) -> bool {
        self.socket.sends_to(to, workload)
    }
}

/// Tags a listener as a packet reaches it, so that what it accepts from now on inherits the tag.
/// Also copies DNS answers out, before the process can read them.
#[inline(always)]
pub fn incoming(packet: Packet) -> bool {
    if !packet.is_for_listener() {
        if packet
            .socket_state()
            .is_some_and(|socket_state| socket_state.flags & SocketState::WATCHED != 0)
        {
            global::capture(packet, false);
        }
        return true;
    }
    let Some(socket) = packet.socket() else {
        return true;
    };
    // Using the storage is also what makes the kernel create it, when this hook is attached.
    let Some(scope) = Scope::current().filter(|scope| scope.anchor != 0) else {
        return true;
    };
    if let Some(socket_state) = socket.socket_state_or_create() {
        // The socket may have been a client before it listened. Nothing of that may be inherited.
        socket_state.connected.protocol = 0;
        socket_state.flags = SocketState::ACCEPTED;
        if let Some(cached) = scope.cached_verdict_mut(socket_state) {
            *cached = CachedVerdict::blank(cached.owner, scope.epoch);
        }
    }
    may_answer(&scope, packet, socket)
}

/// Linux 6.1 sends an IPv6 SYN-ACK past the egress hook, so the SYN is judged in its place.
#[inline(always)]
fn may_answer(scope: &Scope, packet: Packet, socket: Socket) -> bool {
    let (caller, workload) = (packet.source(TCP), scope.workload(packet));
    let reply = scope.binding.has(Binding::INBOUND);
    let own_listener = !reply && scope.is_own(workload, socket, &caller);
    let decision =
        scope.judge(&caller, Facts { quarantined: workload.quarantined, reply, own_listener });
    let denied = scope.verdict(decision.reason) == Verdict::DENY;
    if denied {
        report::decision(scope, packet, workload.id, &caller, &decision);
    }
    !denied
}

#[inline(always)]
pub fn outgoing(packet: Packet) -> bool {
    if global::pass_if_settled(packet) {
        return true;
    }
    let Some(scope) = Scope::current() else {
        return false;
    };
    let Some(socket) = packet.socket() else {
        return false;
    };
    let plain = packet.is_plain();
    // A reset tells the other end that a flow is over, so that it does not wait.
    let passes = plain && socket.transport() == TCP && packet.is_bare_reset()
        || global::rejudge(packet, &scope, plain);
    if passes
        && socket
            .socket_state()
            .is_some_and(|socket_state| socket_state.flags & SocketState::QUERYING != 0)
    {
        global::capture(packet, true);
    }
    passes
}

/// Passes a packet on its flow's cached verdict. Returns false if the packet must be judged.
#[inline(always)]
pub fn pass_if_settled(packet: Packet) -> bool {
    let Some(scope) = Scope::current() else {
        return false;
    };
    let Some(socket) = packet.socket() else {
        return false;
    };
    let (plain, socket_state) = (packet.is_plain(), socket.socket_state());
    let querying =
        socket_state.as_ref().is_some_and(|state| state.flags & SocketState::QUERYING != 0);
    let passes = plain
        && !scope.is_quarantined(packet)
        && is_settled(&scope, Outgoing { packet, socket }, socket_state.as_deref());
    if passes && querying {
        global::capture(packet, true);
    }
    passes
}

/// The path of nearly every packet: `judge` has let its flow through in this generation.
#[inline(always)]
fn is_settled(scope: &Scope, flow: Outgoing, socket_state: Option<&SocketState>) -> bool {
    let state = flow.state();
    let Some(socket_state) = socket_state else {
        // The first packet shows whether another hook has rewritten what was asked for.
        let peer = flow.peer();
        return state != LISTEN
            && scope.is_broker(&peer)
            && (state != SYN_SENT
                || flow.recent_broker().is_none_or(|broker| broker.equals(&peer)));
    };
    let Some(cached) = scope.cached_verdict(socket_state) else {
        return false;
    };
    if has_one_peer(flow.socket.transport(), state) {
        cached.passed == scope.generation
    } else {
        socket_state.sent.protocol != 0 && cached.sent == scope.generation
    }
}

#[inline(always)]
pub fn rejudge(scope: &Scope, flow: Outgoing, plain: bool) -> bool {
    let packet = flow.packet;
    let Some(socket_state) = flow.socket.socket_state_or_create() else {
        return scope.binding.has(Binding::AUDIT) && !scope.is_quarantined(packet);
    };
    let mut asked = Destination::zeroed();
    global::recall(packet, scope, socket_state, &mut asked);
    let workload = scope.workload(packet);
    let facts = scope.facts(&flow, socket_state, workload, &asked);
    let mut decision = scope.judge(&asked, facts);
    if !plain && decision.reason.allows() {
        decision = Decision { class: decision.class, ..Decision::because(Reason::IP_OPTIONS) };
    }
    let verdict = scope.verdict(decision.reason);
    let outcome = Outcome {
        workload: workload.id,
        protocol: asked.protocol,
        reason: decision.reason,
        own_listener: facts.own_listener.into(),
        plain: plain.into(),
        padding: 0,
    };
    if global::settle(packet, scope, socket_state, &outcome) {
        report::decision(scope, packet, workload.id, &asked, &decision);
    }
    // A DNS socket that is older than the attach has passed no connect hook, so it is flagged here.
    if has_one_peer(asked.protocol, flow.state()) && socket_state.flags & SocketState::ACCEPTED == 0
    {
        capture::flag_dns_socket(socket_state, &asked, decision.reason, socket_state.asker);
    }
    verdict != Verdict::DENY
}

/// Finds the address that the process asked for.
#[inline(always)]
pub fn recall(
    scope: &Scope,
    flow: Outgoing,
    socket_state: &mut SocketState,
    asked: &mut Destination,
) {
    // `RECENT` may evict its entry, so the broker is copied into the socket's state.
    if socket_state.connected.protocol == 0
        && socket_state.flags == 0
        && let Some(broker) = flow.recent_broker()
    {
        socket_state.connected = broker;
    }
    *asked = scope.asked(&flow, socket_state);
}

/// What [`rejudge`] found.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, Zeroable)]
pub struct Outcome {
    workload: u64,
    protocol: u8,
    reason: Reason,
    own_listener: u8,
    plain: u8,
    padding: u32,
}

/// Caches a verdict if it also holds for the flow's later packets. Returns whether to record it.
#[inline(always)]
pub fn settle(
    scope: &Scope,
    state: u32,
    socket_state: &mut SocketState,
    outcome: &Outcome,
) -> bool {
    let verdict = scope.verdict(outcome.reason);
    let (accepted, left_over) =
        (scope.is_accepted(socket_state), scope.may_be_left_over(socket_state));
    // Only denials are recorded for a listener, since an allowed handshake is recorded on the accepted
    // socket. The same goes with no nesting slot, where a flow's first packet looks like the rest.
    let Some(cached) = scope.cached_verdict_mut(socket_state).filter(|_| state != LISTEN) else {
        return verdict == Verdict::DENY;
    };
    let needs_record = if verdict == Verdict::ALLOW {
        let announced = cached.flags & CachedVerdict::ANNOUNCED != 0;
        cached.flags |= CachedVerdict::ANNOUNCED;
        accepted && !announced
    } else {
        // Once for a flow, or each retransmission would count as an attempt.
        core::mem::replace(&mut cached.reported, scope.generation) != scope.generation
    };
    let own_listener = outcome.own_listener != 0;
    if own_listener {
        cached.owner = outcome.workload;
        cached.flags |= CachedVerdict::OWN_PEER;
    }
    if has_one_peer(outcome.protocol, state) {
        cached.sent = scope.generation;
        let lasts = !left_over && (has_fixed_peer(outcome.protocol, state) || !own_listener);
        if lasts && outcome.plain != 0 && verdict != Verdict::DENY {
            cached.passed = scope.generation;
        }
    }
    needs_record
}
