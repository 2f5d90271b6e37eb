//! The verdict inside the system call, where a denial is an instant `EPERM` and has a process.

use bytemuck::Zeroable;
use enforcer_common::flow::ESTABLISHED;
use enforcer_common::state::{Binding, CachedVerdict, SocketState, gate};
use enforcer_common::{Address, Class, Decision, Destination, Facts, Reason, TCP, UDP, Verdict};

use crate::context::{Call, NewSocket, Process, Subject};
use crate::scope::Scope;
use crate::{capture, maps, report};

/// Only TCP, MPTCP and UDP sockets pass through the hooks that give verdicts.
#[inline(always)]
pub fn create(socket: NewSocket) -> bool {
    if socket.transport() != 0 {
        return true;
    }
    let Some(scope) = Scope::current() else {
        return false;
    };
    let workload = scope.workload(Process);
    let reason = if workload.quarantined { Reason::QUARANTINE } else { Reason::SOCKET_TYPE };
    let kind = Destination::new(Address::zeroed(), socket.protocol() as u16, 0);
    report::decision(&scope, Process, workload.id, &kind, &Decision::because(reason));
    scope.verdict(reason) != Verdict::DENY
}

/// Notes who owns a socket, for `own_loopback`. This waits for the bind because an MPTCP listener
/// binds an inner socket, whose creation no hook sees.
#[inline(always)]
pub fn bound(socket: NewSocket) {
    if let Some(scope) = Scope::current()
        && let Some(mark) = socket.remember().and_then(|memory| scope.mark_mut(memory))
    {
        mark.owner = scope.workload(Process).id;
    }
}

#[inline(always)]
pub fn connect(call: Call, asked: &Destination) -> bool {
    let Some(scope) = Scope::current() else {
        return false;
    };
    if asked.protocol == UDP && asked.address.same(&gate::ADDRESS) {
        let enforcing = !scope.binding.has(Binding::AUDIT);
        if scope.is_ready() && (asked.port == gate::COVERED || enforcing) {
            call.set_low_water_mark(gate::ANSWER);
        }
        return false;
    }
    let Some((workload, reason)) = decide(&scope, call, asked) else {
        return false;
    };

    let socket = call.socket();
    // An entry of `RECENT` has no epoch, so only an anchor in its first can rely on one.
    if reason == Reason::BROKER
        && scope.epoch == 0
        && socket.memory().is_none()
        && maps::RECENT.insert(call.cookie(), asked, 0).is_ok()
    {
        return true;
    }
    // With nothing remembered, not even an earlier broker, the backstop judges the socket's peer.
    let Some(memory) = socket.remember() else {
        let _ = maps::RECENT.remove(call.cookie());
        return true;
    };
    if asked.protocol == UDP {
        note_other_targets(memory, asked, socket.state() == ESTABLISHED);
    }
    memory.connected = *asked;
    if memory.flags & SocketState::RECONNECTED != 0 {
        memory.connected.protocol = 0;
    }
    memory.sent.protocol = 0;
    memory.flags &= !SocketState::ACCEPTED;
    capture::aim(memory, asked, reason, Process.pid());
    let retargeted = memory.flags & SocketState::RETARGETED != 0;
    if let Some(mark) = scope.mark_mut(memory) {
        let settled = asked.protocol == TCP && reason != Reason::OWN_LOOPBACK;
        let all_judged =
            !retargeted || mark.passed == scope.generation && mark.sent == scope.generation;
        *mark = CachedVerdict {
            passed: if settled { scope.generation } else { 0 },
            sent: if all_judged { scope.generation } else { 0 },
            reported: if reason.allows() { 0 } else { scope.generation },
            ..CachedVerdict::blank(workload, scope.epoch)
        };
    }
    true
}

/// A UDP `connect` runs after its hook and outside its lock. It can fail and leave the old peer,
/// or lose a race with another, so a second address must not vouch for the socket.
#[inline(always)]
fn note_other_targets(memory: &mut SocketState, asked: &Destination, connected: bool) {
    if (connected || memory.connected.protocol != 0) && !memory.connected.equals(asked) {
        memory.flags |= SocketState::RECONNECTED | SocketState::RETARGETED;
    }
    if memory.sent.protocol != 0 {
        memory.flags |= SocketState::RETARGETED;
    }
}

#[inline(always)]
pub fn send(call: Call, asked: &Destination) -> bool {
    let socket = call.socket();
    let connected = socket.state() == ESTABLISHED;
    // A connected socket comes here, with no address, when it sends an IP-level control message.
    // A caller cannot name port zero. One with a mapped peer comes on every send, with that peer
    // as any rewrite left it. The backstop judges both, as for any other send.
    if connected && (asked.port == 0 && asked.address.is_any() || asked.equals(&socket.peer())) {
        return true;
    }
    let Some(scope) = Scope::current() else {
        return false;
    };
    let Some((workload, reason)) = decide(&scope, call, asked) else {
        return false;
    };
    let Some(memory) = socket.remember() else {
        return true;
    };
    if connected {
        memory.flags |= SocketState::RETARGETED;
    } else {
        memory.sent = *asked;
        capture::aim(memory, asked, reason, Process.pid());
    }
    if let Some(mark) = scope.mark_mut(memory) {
        // Another workload could take the port before the datagram leaves.
        mark.sent = if reason == Reason::OWN_LOOPBACK { 0 } else { scope.generation };
        if !connected {
            let (sent, reported) = (mark.sent, mark.reported);
            *mark = CachedVerdict {
                passed: sent,
                sent,
                reported,
                ..CachedVerdict::blank(workload, scope.epoch)
            };
        }
    }
    true
}

/// Judges and records an attempt. Returns its workload and reason if it may go ahead.
#[inline(always)]
fn decide(scope: &Scope, call: Call, asked: &Destination) -> Option<(u64, Reason)> {
    let workload = scope.workload(Process);
    let facts = Facts {
        quarantined: workload.quarantined,
        reply: false,
        own_listener: scope.is_own(workload, call.socket(), asked),
    };
    let decision = scope.judge(asked, facts);
    let verdict = scope.verdict(decision.reason);
    // `verify` aims at an unspecified address, from a cgroup that it has registered.
    if decision.class == Class::UNSPECIFIED
        && let Some(answer) = maps::proof(Process.cgroup())
    {
        if answer.anchor == scope.anchor {
            answer.verdict = u64::from(verdict.0) + 1;
        }
    } else {
        report::decision(scope, Process, workload.id, asked, &decision);
    }
    (verdict != Verdict::DENY).then_some((workload.id, decision.reason))
}
