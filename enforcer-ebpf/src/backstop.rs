//! The verdict on each outgoing packet, for what the hooks in the system call cannot see:
//! sockets older than the attach, flows whose rule is gone, replies and source routes.
//!
//! It runs after NAT, so it judges the address that the process asked for wherever that is known,
//! and the packet's own address only otherwise.

use enforcer_common::state::{Binding, Mark, Memory};
use enforcer_common::{Decision, Destination, Facts, Reason, TCP, Tables, UDP, Verdict};

use crate::packet::Packet;
use crate::scope::Scope;
use crate::socket::{ESTABLISHED, LISTEN, SYN_SENT, Socket};
use crate::{capture, maps, report};

/// Tags a listener as a packet reaches it, so that what it accepts from now on inherits the tag.
/// Also copies DNS answers out, before the process can read them.
#[inline(always)]
pub fn incoming(packet: Packet) {
    let Some(socket) = packet.socket() else {
        return;
    };
    if socket.state() != LISTEN {
        capture::packet(packet, socket, Memory::WATCHED);
    // Using the storage is also what makes the kernel create it, when this hook is attached.
    } else if maps::anchor().cgroup != 0
        && let Some(memory) = socket.remember()
    {
        // The socket may have been a client before it listened. Nothing of that may be inherited.
        memory.connected.protocol = 0;
        memory.flags = Memory::ACCEPTED;
        for mark in &mut memory.marks {
            (mark.passed, mark.reported, mark.flags) = (0, 0, 0);
        }
    }
}

#[inline(always)]
pub fn outgoing(packet: Packet) -> bool {
    let (Some(scope), Some(socket)) = (Scope::current(), packet.socket()) else {
        return false;
    };
    let unremarkable = packet.is_plain()
        && !(scope.any_quarantine && scope.workload(packet).quarantined)
        && is_settled(&scope, socket);
    let passes = unremarkable || rejudge(&scope, packet, socket);
    if passes {
        capture::packet(packet, socket, Memory::QUERYING);
    }
    passes
}

/// The path of nearly every packet: its flow passed in this generation, or goes to a broker.
#[inline(always)]
fn is_settled(scope: &Scope, socket: Socket) -> bool {
    let (peer, state) = (socket.peer(), socket.state());
    let unconnected = peer.protocol == UDP && state != ESTABLISHED;
    match socket.memory() {
        _ if state == LISTEN => false,
        Some(memory) if unconnected => {
            memory.sent.protocol != 0 && memory.marks[scope.lane()].sent == scope.generation
        }
        Some(memory) => memory.marks[scope.lane()].passed == scope.generation,
        None => !unconnected && scope.table().endpoint(&peer).is_some(),
    }
}

#[inline(always)]
fn rejudge(scope: &Scope, packet: Packet, socket: Socket) -> bool {
    let (peer, state, plain) = (socket.peer(), socket.state(), packet.is_plain());
    // A reset tells the other end that a flow is over, so that it does not wait.
    if plain && peer.protocol == TCP && packet.is_bare_reset() {
        return true;
    }
    let Some(memory) = socket.remember() else {
        return scope.binding.has(Binding::AUDIT) && !scope.workload(packet).quarantined;
    };
    let listening = state == LISTEN;
    let accepted = memory.flags & Memory::ACCEPTED != 0;
    let one_peer = !listening && (peer.protocol == TCP || state == ESTABLISHED);
    let mut asked = peer;
    recall(packet, memory, one_peer, &mut asked);

    let workload = scope.workload(packet);
    let mark = &mut memory.marks[scope.lane()];
    // The peer of a TCP connection is fixed once it has answered. Until then, and always for UDP,
    // another socket could have taken the port.
    let fixed = one_peer && peer.protocol == TCP && state != SYN_SENT;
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

/// Replaces the socket's peer by the address that the process asked for.
#[inline(never)]
fn recall(packet: Packet, memory: &mut Memory, one_peer: bool, asked: &mut Destination) {
    if !one_peer {
        let sent = asked.protocol == UDP && memory.sent.protocol != 0;
        *asked = if sent { memory.sent } else { packet.destination(asked.protocol) };
    } else if memory.connected.protocol != 0 {
        *asked = memory.connected;
    } else if let Some(broker) = maps::recent(packet.cookie()) {
        (memory.connected, *asked) = (broker, broker);
    }
}
