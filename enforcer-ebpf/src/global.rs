//! The functions that the verifier checks once, on their own.
//!
//! The verifier walks any other function again for each way of reaching it, which on Linux 6.1 runs past its
//! limit of a million steps. An exported function takes only numbers, the context, and pointers
//! that may be null, and returns a number; each has a typed wrapper here.
//!
//! Linux 5.15 refuses a pointer to a value that has padding, since no instruction wrote those bytes.
//! So each pointer is made by [`unpadded`], which takes no such type.

#![expect(unsafe_code, reason = "the functions are exported, and take raw pointers")]

use aya_ebpf::bindings::__sk_buff;
use bytemuck::Pod;
use enforcer_common::state::SocketState;
use enforcer_common::table::TableId;
use enforcer_common::{Decision, Destination, Facts, Reason};

use crate::backstop::{self, Outcome, Outgoing};
use crate::context::Process;
use crate::maps::Table;
use crate::packet::Packet;
use crate::report::{Report, deliver};
use crate::scope::Scope;

#[inline(always)]
fn unpadded<T: Pod>(value: &T) -> *const T {
    value
}

#[inline(always)]
pub fn judge(table: TableId, to: &Destination, facts: Facts) -> Decision {
    let Facts { quarantined, reply, own_listener } = facts;
    // SAFETY: a reference is a valid pointer.
    bytemuck::cast(unsafe {
        judge_raw(table, unpadded(to), quarantined.into(), reply.into(), own_listener.into())
    })
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn judge_raw(
    table: u64,
    to: *const Destination,
    quarantined: u64,
    reply: u64,
    own_listener: u64,
) -> u64 {
    let facts =
        Facts { quarantined: quarantined != 0, reply: reply != 0, own_listener: own_listener != 0 };
    // SAFETY: the pointer is null or valid.
    bytemuck::cast(match unsafe { to.as_ref() } {
        Some(to) => enforcer_common::judge(&Table(table), to, facts),
        None => Decision::because(Reason::NO_POLICY),
    })
}

#[inline(always)]
pub fn report_process(report: &Report) {
    // SAFETY: a reference is a valid pointer.
    unsafe { report_process_raw(unpadded(report)) };
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn report_process_raw(report: *const Report) -> u64 {
    // SAFETY: the pointer is null or valid.
    unsafe { report.as_ref() }
        .map(|report| deliver(report, |event| Process.add_process(event)))
        .is_some()
        .into()
}

#[inline(always)]
pub fn report_packet(report: &Report) {
    // SAFETY: a reference is a valid pointer.
    unsafe { report_packet_raw(unpadded(report)) };
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn report_packet_raw(report: *const Report) -> u64 {
    // SAFETY: the pointer is null or valid.
    unsafe { report.as_ref() }.map(|report| deliver(report, |_| ())).is_some().into()
}

/// This is a global function to keep its stack frame out of `rejudge`'s chain of calls. A chain may
/// take 512 bytes, and Linux 5.15 and 6.1 round each frame up to 32.
#[inline(always)]
pub fn pass_if_settled(packet: Packet) -> bool {
    // SAFETY: a packet holds the program's context.
    unsafe { pass_if_settled_raw(packet.context()) != 0 }
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn pass_if_settled_raw(context: *mut __sk_buff) -> u64 {
    // SAFETY: the caller passes the program's context.
    backstop::pass_if_settled(unsafe { Packet::from_context(context) }).into()
}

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
    backstop::rejudge(scope, Outgoing { packet, socket }, plain != 0).into()
}

/// A failure leaves `asked` as it was.
#[inline(always)]
pub fn recall(
    packet: Packet,
    scope: &Scope,
    socket_state: &mut SocketState,
    asked: &mut Destination,
) {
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
    backstop::recall(scope, Outgoing { packet, socket }, socket_state, asked);
    1
}

/// A failure caches nothing, and asks for a record.
#[inline(always)]
pub fn settle(
    packet: Packet,
    scope: &Scope,
    socket_state: &mut SocketState,
    outcome: &Outcome,
) -> bool {
    // SAFETY: a packet holds the program's context, and a reference is a valid pointer.
    unsafe { settle_raw(packet.context(), unpadded(scope), socket_state, unpadded(outcome)) != 0 }
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn settle_raw(
    context: *mut __sk_buff,
    scope: *const Scope,
    socket_state: *mut SocketState,
    outcome: *const Outcome,
) -> u64 {
    // SAFETY: the caller passes the program's context, and each pointer is null or valid.
    let (packet, scope, socket_state, outcome) = unsafe {
        (Packet::from_context(context), scope.as_ref(), socket_state.as_mut(), outcome.as_ref())
    };
    let (Some(socket), Some(scope), Some(socket_state), Some(outcome)) =
        (packet.socket(), scope, socket_state, outcome)
    else {
        return 1;
    };
    backstop::settle(scope, socket.state(), socket_state, outcome).into()
}

#[inline(always)]
pub fn capture(packet: Packet, outgoing: bool) {
    // SAFETY: a packet holds the program's context.
    unsafe { capture_raw(packet.context(), outgoing.into()) };
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn capture_raw(context: *mut __sk_buff, outgoing: u64) -> u64 {
    // SAFETY: the caller passes the program's context.
    let packet = unsafe { Packet::from_context(context) };
    crate::capture::copy_out(packet, outgoing != 0).is_some().into()
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn child_of_process(anchor: u64) -> u64 {
    child(anchor, |depth| Process.ancestor(depth))
}

#[inline(always)]
pub fn child_of_packet(packet: Packet, anchor: u64) -> u64 {
    // SAFETY: a packet holds the program's context.
    unsafe { child_of_packet_raw(packet.context(), anchor) }
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn child_of_packet_raw(context: *mut __sk_buff, anchor: u64) -> u64 {
    // SAFETY: the caller passes the program's context.
    let packet = unsafe { Packet::from_context(context) };
    child(anchor, |depth| packet.ancestor(depth))
}

/// The search is in the kernel because user space in a cgroup namespace cannot know an anchor's depth.
#[inline(always)]
fn child(anchor: u64, ancestor: impl Fn(u32) -> u64) -> u64 {
    const USUAL_DEPTH: u32 = 4;
    let is_anchor = |depth: &u32| ancestor(*depth) == anchor;
    let depth = (1..USUAL_DEPTH + 1)
        .find(is_anchor)
        .or_else(|| Some(deepest_no_newer_than(anchor, &ancestor)).filter(is_anchor));
    depth.map(|depth| ancestor(depth + 1)).filter(|&child| child != 0).unwrap_or(anchor)
}

/// A binary search. A cgroup is made after its parent, so ids rise with depth, up to the zero that
/// stands for no such ancestor. It reaches a million levels, which would take terabytes to make.
#[inline(always)]
fn deepest_no_newer_than(anchor: u64, ancestor: impl Fn(u32) -> u64) -> u32 {
    (0..20).rev().fold(0, |depth, bit| {
        // Zero wraps to the highest id. The comparison is a sign bit, hidden from the compiler,
        // because the verifier would walk both sides of each of twenty branches.
        let earlier = ancestor(depth | 1 << bit).wrapping_sub(1) & (u64::MAX >> 1);
        let is_no_newer = core::hint::black_box(earlier.wrapping_sub(anchor)) >> 63;
        depth | (is_no_newer as u32) << bit
    })
}
