//! The verdict on each outgoing packet, for what the hooks in the system call cannot see:
//! sockets older than the attach, flows whose rule is gone, replies and source routes.
//!
//! It runs after NAT, so it judges the address that the process asked for wherever that is known,
//! and the packet's own address only otherwise.

use bytemuck::Zeroable;
use enforcer_common::state::{Binding, Mark, Memory};
use enforcer_common::{Decision, Destination, Facts, Reason, TCP, Tables, UDP, Verdict};

use crate::packet::Packet;
use crate::scope::Scope;
use crate::socket::{ESTABLISHED, LISTEN, SYN_SENT, Socket};
use crate::{capture, global, maps, report};

/// Tags a listener as a packet reaches it, so that what it accepts from now on inherits the tag.
/// Also copies DNS answers out, before the process can read them.
#[inline(always)]
pub fn incoming(packet: Packet) -> bool {
    if !packet.is_for_listener() {
        if packet.memory().is_some_and(|memory| memory.flags & Memory::WATCHED != 0) {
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
        memory.flags = Memory::ACCEPTED;
        for mark in &mut memory.marks {
            (mark.passed, mark.reported, mark.flags) = (0, 0, 0);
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
    let Some(scope) = Scope::current() else {
        return false;
    };
    // Whatever socket it comes from, this packet goes nowhere but to the broker.
    if !scope.any_quarantine && packet.takes(&scope.binding.shortcut) {
        return true;
    }
    let Some(socket) = packet.socket() else {
        return false;
    };
    let (plain, memory) = (packet.is_plain(), socket.memory());
    let querying = memory.as_ref().is_some_and(|it| it.flags & Memory::QUERYING != 0);
    if plain
        && !(scope.any_quarantine && scope.workload(packet).quarantined)
        && is_settled(&scope, socket, memory.as_deref())
    {
        if querying {
            global::capture(packet, true);
        }
        return true;
    }
    // A reset tells the other end that a flow is over, so that it does not wait.
    let passes = plain && socket.transport() == TCP && packet.is_bare_reset()
        || global::rejudge(packet, &scope, plain);
    if passes && socket.memory().is_some_and(|memory| memory.flags & Memory::QUERYING != 0) {
        global::capture(packet, true);
    }
    passes
}

/// The path of nearly every other packet: its flow passed in this generation, or goes to a broker.
#[inline(always)]
fn is_settled(scope: &Scope, socket: Socket, memory: Option<&Memory>) -> bool {
    let state = socket.state();
    let unconnected = state != ESTABLISHED && socket.transport() == UDP;
    match memory {
        _ if state == LISTEN => false,
        Some(memory) if unconnected => {
            memory.sent.protocol != 0 && memory.marks[scope.lane()].sent == scope.generation
        }
        Some(memory) => memory.marks[scope.lane()].passed == scope.generation,
        None => !unconnected && scope.table().endpoint(&socket.peer()).is_some(),
    }
}

#[inline(always)]
pub fn rejudge(scope: &Scope, packet: Packet, socket: Socket, plain: bool) -> bool {
    let Some(memory) = socket.remember() else {
        return scope.binding.has(Binding::AUDIT) && !scope.workload(packet).quarantined;
    };
    let mut asked = Destination::zeroed();
    global::recall(packet, memory, &mut asked);
    let state = socket.state();
    let listening = state == LISTEN;
    let accepted = memory.flags & Memory::ACCEPTED != 0;
    let one_peer = has_one_peer(asked.protocol, state);

    let workload = scope.workload(packet);
    let mark = &mut memory.marks[scope.lane()];
    // The peer of a TCP connection is fixed once it has answered. Until then, and always for UDP,
    // another socket could have taken the port.
    let fixed = one_peer && asked.protocol == TCP && state != SYN_SENT;
    let own_listener = if fixed && mark.flags & Mark::OWN_PEER != 0 {
        scope.binding.has(Binding::OWN_LOOPBACK)
    } else {
        scope.is_own(workload, socket, &asked)
    };
    let reply = accepted && scope.binding.has(Binding::INBOUND);
    let mut decision =
        scope.judge(&asked, Facts { quarantined: workload.quarantined, reply, own_listener });
    if !plain && decision.reason.allows() {
        decision = Decision { class: decision.class, ..Decision::because(Reason::IP_OPTIONS) };
    }
    let verdict = scope.verdict(decision.reason);

    let news = if listening {
        // The accepted socket will speak for a handshake that goes through.
        verdict == Verdict::DENY
    } else if verdict == Verdict::ALLOW {
        accepted && mark.flags & Mark::ANNOUNCED == 0
    } else {
        // Once for a flow, or each retransmission would count as an attempt.
        mark.reported != scope.generation
    };
    if news {
        report::decision(scope, packet, workload.id, &asked, &decision);
    }
    if !listening {
        if verdict == Verdict::ALLOW {
            mark.flags |= Mark::ANNOUNCED;
        } else {
            mark.reported = scope.generation;
        }
        if own_listener {
            mark.flags |= Mark::OWN_PEER;
        }
    }
    if one_peer && plain && verdict != Verdict::DENY && (fixed || !own_listener) {
        mark.passed = scope.generation;
    }
    // A socket older than the attach has passed no hook that could have noticed this.
    if one_peer && !accepted {
        capture::aim(memory, &asked, decision.reason, memory.asker);
    }
    verdict != Verdict::DENY
}

#[inline(always)]
fn has_one_peer(protocol: u8, state: u32) -> bool {
    state != LISTEN && (protocol == TCP || state == ESTABLISHED)
}

/// Finds the address that the process asked for. It always has the socket's protocol.
#[inline(always)]
pub fn recall(packet: Packet, socket: Socket, memory: &mut Memory, asked: &mut Destination) {
    *asked = socket.peer();
    if !has_one_peer(asked.protocol, socket.state()) {
        let sent = asked.protocol == UDP && memory.sent.protocol != 0;
        *asked = if sent { memory.sent } else { packet.destination(asked.protocol) };
    } else if memory.connected.protocol != 0 {
        *asked = memory.connected;
    } else if let Some(broker) = maps::recent(packet.cookie()) {
        (memory.connected, *asked) = (broker, broker);
    }
}
