//! Judges a packet whose flow has no cached verdict.

#![expect(unsafe_code, reason = "global functions are exported, and take raw pointers")]

use aya_ebpf::bindings::__sk_buff;
use bytemuck::Zeroable;
use enforcer_common::flow::{Flow, has_one_peer};
use enforcer_common::state::{Binding, SocketState};
use enforcer_common::{Decision, Destination, Reason, Verdict};

use super::cache::{Outcome, settle};
use super::flow::Outgoing;
use crate::global::unpadded;
use crate::packet::Packet;
use crate::scope::Scope;
use crate::{capture, report};

/// Whether the packet may pass. `plain` says that it has no IP option.
#[inline(always)]
pub fn rejudge(packet: Packet, scope: &Scope, plain: bool) -> bool {
    // SAFETY: a packet holds the program's context, and a reference is a valid pointer.
    unsafe { rejudge_raw(packet.context(), unpadded(scope), plain.into()) != 0 }
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn rejudge_raw(context: *mut __sk_buff, scope: *const Scope, plain: u64) -> u64 {
    // SAFETY: the caller passes the program's context, and the pointer is null or valid.
    let (packet, scope) = unsafe { (Packet::from_context(context), scope.as_ref()) };
    let (Some(scope), Some(socket)) = (scope, packet.socket()) else {
        return 0;
    };
    judge_flow(scope, Outgoing { scope, packet, socket }, plain != 0).into()
}

#[inline(always)]
fn judge_flow(scope: &Scope, flow: Outgoing, plain: bool) -> bool {
    let packet = flow.packet;
    let Some(socket_state) = flow.socket.socket_state_or_create() else {
        return scope.binding.has(Binding::AUDIT) && !scope.is_quarantined(packet);
    };
    let mut asked = Destination::zeroed();
    recall(packet, scope, socket_state, &mut asked);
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
    if settle(packet, scope, socket_state, &outcome) {
        report::decision(scope, packet, workload.id, &asked, &decision);
    }
    // A DNS socket that is older than the attach has passed no connect hook, so it is flagged here.
    if has_one_peer(asked.protocol, flow.state())
        && socket_state.flags & SocketState::ACCEPTED == 0
        && !facts.own_broker
    {
        capture::flag_dns_socket(socket_state, &asked, decision.reason, socket_state.asker);
    }
    verdict != Verdict::DENY
}

/// Finds the address that the process asked for. A failure leaves `asked` as it was.
#[inline(always)]
fn recall(packet: Packet, scope: &Scope, socket_state: &mut SocketState, asked: &mut Destination) {
    // SAFETY: a packet holds the program's context, and a reference is a valid pointer.
    unsafe { recall_raw(packet.context(), unpadded(scope), socket_state, asked) };
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn recall_raw(
    context: *mut __sk_buff,
    scope: *const Scope,
    socket_state: *mut SocketState,
    asked: *mut Destination,
) -> u64 {
    // SAFETY: the caller passes the program's context, and each pointer is null or valid.
    let (packet, scope, socket_state, asked) = unsafe {
        (Packet::from_context(context), scope.as_ref(), socket_state.as_mut(), asked.as_mut())
    };
    let (Some(socket), Some(scope), Some(socket_state), Some(asked)) =
        (packet.socket(), scope, socket_state, asked)
    else {
        return 0;
    };
    find_asked(scope, Outgoing { scope, packet, socket }, socket_state, asked);
    1
}

#[inline(always)]
fn find_asked(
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
