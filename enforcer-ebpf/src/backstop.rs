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
        if packet.memory().is_some_and(|memory| memory.flags & SocketState::WATCHED != 0) {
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
    if let Some(memory) = socket.remember() {
        // The socket may have been a client before it listened. Nothing of that may be inherited.
        memory.connected.protocol = 0;
        memory.flags = SocketState::ACCEPTED;
        if let Some(mark) = scope.mark_mut(memory) {
            *mark = CachedVerdict::blank(mark.owner, scope.epoch);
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
    if passes && socket.memory().is_some_and(|memory| memory.flags & SocketState::QUERYING != 0) {
        global::capture(packet, true);
    }
    passes
}

/// False if the packet needs a verdict.
#[inline(always)]
pub fn pass_if_settled(packet: Packet) -> bool {
    let Some(scope) = Scope::current() else {
        return false;
    };
    let Some(socket) = packet.socket() else {
        return false;
    };
    let (plain, memory) = (packet.is_plain(), socket.memory());
    let querying = memory.as_ref().is_some_and(|it| it.flags & SocketState::QUERYING != 0);
    let passes = plain
        && !scope.is_quarantined(packet)
        && is_settled(&scope, Outgoing { packet, socket }, memory.as_deref());
    if passes && querying {
        global::capture(packet, true);
    }
    passes
}

/// The path of nearly every packet: `judge` has let its flow through in this generation.
#[inline(always)]
fn is_settled(scope: &Scope, flow: Outgoing, memory: Option<&SocketState>) -> bool {
    let state = flow.state();
    let Some(memory) = memory else {
        // The first packet shows whether another hook has rewritten what was asked for.
        let peer = flow.peer();
        return state != LISTEN
            && scope.is_broker(&peer)
            && (state != SYN_SENT || flow.recent_broker().is_none_or(|it| it.equals(&peer)));
    };
    let Some(mark) = scope.mark(memory) else {
        return false;
    };
    if has_one_peer(flow.socket.transport(), state) {
        mark.passed == scope.generation
    } else {
        memory.sent.protocol != 0 && mark.sent == scope.generation
    }
}

#[inline(always)]
pub fn rejudge(scope: &Scope, flow: Outgoing, plain: bool) -> bool {
    let packet = flow.packet;
    let Some(memory) = flow.socket.remember() else {
        return scope.binding.has(Binding::AUDIT) && !scope.is_quarantined(packet);
    };
    let mut asked = Destination::zeroed();
    global::recall(packet, scope, memory, &mut asked);
    let workload = scope.workload(packet);
    let facts = scope.facts(&flow, memory, workload, &asked);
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
    if global::settle(packet, scope, memory, &outcome) {
        report::decision(scope, packet, workload.id, &asked, &decision);
    }
    // A socket older than the attach has passed no hook that could have noticed this.
    if has_one_peer(asked.protocol, flow.state()) && memory.flags & SocketState::ACCEPTED == 0 {
        capture::aim(memory, &asked, decision.reason, memory.asker);
    }
    verdict != Verdict::DENY
}

/// Finds the address that the process asked for.
#[inline(always)]
pub fn recall(scope: &Scope, flow: Outgoing, memory: &mut SocketState, asked: &mut Destination) {
    // Moved to the socket, where the cache of recent brokers cannot lose it.
    if memory.connected.protocol == 0
        && memory.flags == 0
        && let Some(broker) = flow.recent_broker()
    {
        memory.connected = broker;
    }
    *asked = scope.asked(&flow, memory);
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

/// Caches a verdict where it holds for the flow's later packets too. True if it needs a record.
#[inline(always)]
pub fn settle(scope: &Scope, state: u32, memory: &mut SocketState, outcome: &Outcome) -> bool {
    let verdict = scope.verdict(outcome.reason);
    let (accepted, left_over) = (scope.is_accepted(memory), scope.may_be_left_over(memory));
    // The accepted socket will speak for a handshake that goes through. With no lane there is no
    // telling a flow's first packet from the rest.
    let Some(mark) = scope.mark_mut(memory).filter(|_| state != LISTEN) else {
        return verdict == Verdict::DENY;
    };
    let is_news = if verdict == Verdict::ALLOW {
        let announced = mark.flags & CachedVerdict::ANNOUNCED != 0;
        mark.flags |= CachedVerdict::ANNOUNCED;
        accepted && !announced
    } else {
        // Once for a flow, or each retransmission would count as an attempt.
        core::mem::replace(&mut mark.reported, scope.generation) != scope.generation
    };
    let own_listener = outcome.own_listener != 0;
    if own_listener {
        mark.owner = outcome.workload;
        mark.flags |= CachedVerdict::OWN_PEER;
    }
    if has_one_peer(outcome.protocol, state) {
        mark.sent = scope.generation;
        let lasts = !left_over && (has_fixed_peer(outcome.protocol, state) || !own_listener);
        if lasts && outcome.plain != 0 && verdict != Verdict::DENY {
            mark.passed = scope.generation;
        }
    }
    is_news
}
