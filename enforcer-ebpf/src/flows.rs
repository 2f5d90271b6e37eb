//! Counts the bytes of each flow that an address rule allows, and reports them at its end. It never
//! affects a verdict.
//!
//! TCP is counted by how far its sequence numbers have got, so what is sent again counts once.

#![expect(unsafe_code, reason = "global functions are exported, and take raw pointers")]

use aya_ebpf::bindings::{__sk_buff, bpf_sock_addr};
use enforcer_common::event::{Capture, FlowTotals};
use enforcer_common::flow::ESTABLISHED;
use enforcer_common::state::{Anchor, Binding, FlowState, Progress, SocketState};
use enforcer_common::{Reason, TCP, UDP};

use crate::context::{Call, NewSocket, Process, TcpEvent, now};
use crate::global::unpadded;
use crate::packet::Packet;
use crate::redirect::Attempt;
use crate::scope::Scope;
use crate::subject::Subject;
use crate::{IS_BASIC, capture, maps};

/// For an attempt that goes ahead. It ends the socket's earlier flow, if that led elsewhere.
#[inline(always)]
pub fn begin(call: Call, scope: &Scope, attempt: &Attempt, is_connect: bool) {
    let (scope, attempt) = (unpadded(scope), unpadded(attempt));
    if !IS_BASIC {
        // SAFETY: a call holds the program's context, and a reference is a valid pointer.
        unsafe { begin_flow_raw(call.context(), scope, attempt, is_connect.into()) };
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn begin_flow_raw(
    context: *mut bpf_sock_addr,
    scope: *const Scope,
    attempt: *const Attempt,
    is_connect: u64,
) -> u64 {
    // SAFETY: the caller passes the program's context, and each pointer is null or valid.
    let (call, scope, attempt) =
        unsafe { (Call::from_context(context), scope.as_ref(), attempt.as_ref()) };
    let begin = |(scope, attempt)| follow(call, scope, attempt, is_connect != 0);
    scope.zip(attempt).and_then(begin).is_some().into()
}

#[inline(always)]
fn follow(call: Call, scope: &Scope, attempt: &Attempt, is_connect: bool) -> Option<()> {
    let (socket, reason) = (call.socket(), attempt.decision.reason);
    // What no rule allows has got this far only in audit mode.
    let is_direct = reason == Reason::ALLOW_RULE || !reason.allows();
    let flow = if is_direct { socket.flow_or_create() } else { socket.flow() }?;
    if flow.to.protocol != 0 {
        // A connected UDP socket may go on sending to its peer, so its count goes on too.
        let keeps_its_peer = socket.state() == ESTABLISHED && !(is_connect && is_direct);
        // Where anchors nest, the first to see a flow counts it.
        if flow.anchor != scope.anchor
            || attempt.to.protocol == UDP && (keeps_its_peer || flow.to.equals(&attempt.to))
        {
            return None;
        }
        report(flow);
        flow.to.protocol = 0;
    }
    is_direct.then_some(())?;
    socket.socket_state_or_create()?.flags |= SocketState::COUNTED;
    (flow.start, flow.anchor, flow.workload) = (now(), scope.anchor, attempt.workload);
    (flow.cgroup, flow.revision) = (Process.cgroup(), scope.binding.revision);
    (flow.pid, flow.uid) = Process.identify(&mut flow.comm);
    flow.to = attempt.to;
    Some(())
}

/// For a packet that has passed.
#[inline(always)]
pub fn outgoing(packet: Packet, anchor: &Anchor) {
    if !IS_BASIC && anchor.may_have(Binding::COUNTS_FLOWS) {
        // SAFETY: a packet holds the program's context.
        unsafe { count_flow_raw(packet.context(), 1) };
    }
}

#[inline(always)]
pub fn incoming(packet: Packet) {
    if !IS_BASIC {
        // SAFETY: a packet holds the program's context.
        unsafe { count_flow_raw(packet.context(), 0) };
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn count_flow_raw(context: *mut __sk_buff, is_outgoing: u64) -> u64 {
    // SAFETY: the caller passes the program's context.
    let packet = unsafe { Packet::from_context(context) };
    let is_counted = |flow: &&mut FlowState| flow.anchor == maps::anchor().cgroup;
    let Some(flow) = packet.socket().and_then(|socket| socket.flow()).filter(is_counted) else {
        return 0;
    };
    let protocol = flow.to.protocol;
    if protocol != 0 {
        count(if is_outgoing != 0 { &mut flow.sent } else { &mut flow.received }, packet, protocol);
    }
    1
}

#[inline(always)]
fn count(progress: &mut Progress, packet: Packet, protocol: u8) {
    let payload = packet.payload(protocol);
    if protocol != TCP {
        return maps::add(&mut progress.bytes, payload.length.into());
    }
    // A SYN that is sent again has the number that it had.
    if payload.has_syn && progress.first != payload.sequence {
        (progress.first, progress.next) = (payload.sequence, payload.sequence);
    }
    let end = payload.sequence.wrapping_add(payload.length);
    let new = end.wrapping_sub(progress.next);
    if payload.length != 0 && new.cast_signed() > 0 {
        progress.next = end;
        maps::add(&mut progress.bytes, new.into());
    }
}

/// TCP goes on sending after `close`, and an abort comes before it. So a connection also reports when the
/// kernel is done with it.
#[inline(always)]
pub fn follow_tcp(event: TcpEvent) {
    if IS_BASIC {
        return use_the_storage();
    }
    if event.is_connect() && event.flow().is_some() {
        event.ask_for_changes_of_state();
    } else if event.is_close() {
        event.flow().map(report);
    }
}

#[inline(always)]
pub fn release(socket: NewSocket) {
    if IS_BASIC {
        return use_the_storage();
    }
    socket.flow().map(report);
}

/// A link moves only between programs that use the same cgroup storage, since it has none otherwise.
#[inline(always)]
fn use_the_storage() {
    core::hint::black_box(maps::anchor());
}

/// Reports the bytes that have not been reported yet, if there are any.
#[inline(always)]
fn report(flow: &mut FlowState) {
    let (sent, received) = (flow.sent.bytes, flow.received.bytes);
    if sent | received == 0 || flow.anchor != maps::anchor().cgroup {
        return;
    }
    maps::add(&mut flow.sent.bytes, sent.wrapping_neg());
    maps::add(&mut flow.received.bytes, received.wrapping_neg());
    capture::notice((flow.workload, flow.anchor), Capture::FLOW, |header, totals| {
        (header.cgroup, header.revision) = (flow.cgroup, flow.revision);
        (header.server, header.pid) = (flow.to, flow.pid);
        let &mut FlowState { start, comm, uid, .. } = flow;
        *totals = FlowTotals { start, sent, received, comm, uid, padding: 0 };
    });
}
