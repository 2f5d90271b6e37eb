//! Tells a broker who is calling, and keeps everyone else from it.
//!
//! A source address is no identity: NAT changes it, and a workload can choose it. So the workload's
//! egress hook notes each SYN and datagram by its contents. The broker's ingress hook takes that note,
//! once, and files it under the source that the broker will see. A packet with no note is dropped.

#![expect(unsafe_code, reason = "global functions are exported, and take raw pointers")]

use aya_ebpf::bindings::__sk_buff;
use enforcer_common::broker::{Caller, PacketKey};
use enforcer_common::flow::{ESTABLISHED, SYN_SENT};
use enforcer_common::state::{Anchor, Binding};
use enforcer_common::{Decision, Destination, Reason, TCP, UDP};

use crate::context::now;
use crate::global::unpadded;
use crate::packet::Packet;
use crate::scope::Scope;
use crate::socket::Socket;
use crate::{maps, report};

const SECOND: u64 = 1_000_000_000;
/// How long a packet may take to reach the broker. It never leaves the host.
const IN_FLIGHT_TIMEOUT: u64 = 2 * SECOND;
/// How long the broker may take to answer a datagram.
const ANSWER_TIMEOUT: u64 = 60 * SECOND;

/// For a packet that the backstop has passed. False drops it after all.
#[inline(always)]
pub fn outgoing(packet: Packet, anchor: &Anchor) -> bool {
    // SAFETY: a packet holds the program's context.
    !anchor.may_have(Binding::HOST_RULES | Binding::BROKER)
        || unsafe { vouch_raw(packet.context()) != 0 }
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn vouch_raw(context: *mut __sk_buff) -> u64 {
    // SAFETY: the caller passes the program's context.
    let packet = unsafe { Packet::from_context(context) };
    let Some(socket) = packet.socket() else {
        return 0;
    };
    let (protocol, state) = (socket.transport(), socket.state());
    if protocol != UDP && state != SYN_SENT {
        return 1;
    }
    let Some(scope) = Scope::current() else {
        return 0;
    };
    let passes = if scope.binding.has(Binding::BROKER) {
        protocol != UDP || state == ESTABLISHED || returns_the_same_way(&scope, packet, socket)
    } else {
        note_caller(&scope, packet, socket)
    };
    passes.into()
}

#[inline(always)]
fn note_caller(scope: &Scope, packet: Packet, socket: Socket) -> bool {
    let Some(redirect) = socket.redirect().filter(|found| found.caller.anchor == scope.anchor)
    else {
        return true;
    };
    let (port, protocol) = (redirect.endpoint.port, redirect.endpoint.protocol);
    if socket.peer().port != port && packet.destination(protocol).port != port {
        return true;
    }
    // Once the broker's socket has closed, its port could be anyone's.
    if !maps::is_listening(redirect.broker) {
        return false;
    }
    let caller = &mut redirect.caller;
    (caller.time, caller.revision, caller.generation) =
        (now(), scope.binding.revision, scope.generation);
    caller.flags &= !Caller::RECORDED;
    if scope.binding.has(Binding::RECORD_ALLOWED) {
        caller.flags |= Caller::RECORDED;
    }
    let key = PacketKey { broker: redirect.broker, fingerprint: packet.fingerprint(protocol) };
    // Without the note, the broker's hook drops the packet.
    #[expect(clippy::needless_borrows_for_generic_args, reason = "a copy would not fit the stack")]
    let _ = maps::IN_FLIGHT.insert(key, &*caller, 0);
    true
}

/// A workload can give a datagram a foreign source, to have the answer carry a name there. So an
/// answer leaves only by the interface that its query came in on.
#[inline(always)]
fn returns_the_same_way(scope: &Scope, packet: Packet, socket: Socket) -> bool {
    let caller = socket.socket_state().and_then(|state| maps::caller(scope.anchor, &state.sent));
    caller.is_none_or(|caller| caller.interface == packet.interface())
}

/// Whether `to` is the other end between a workload and its profile's own broker: that broker, or
/// for a broker's unconnected socket, a caller that waits for an answer.
#[inline(always)]
pub fn is_other_end(scope: &Scope, to: &Destination) -> bool {
    // SAFETY: a reference is a valid pointer.
    unsafe { is_other_end_raw(unpadded(scope), unpadded(to)) != 0 }
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn is_other_end_raw(scope: *const Scope, to: *const Destination) -> u64 {
    // SAFETY: each pointer is null or valid.
    let (Some(scope), Some(to)) = (unsafe { (scope.as_ref(), to.as_ref()) }) else {
        return 0;
    };
    let is_waiting = |caller: &mut Caller| now().wrapping_sub(caller.time) < ANSWER_TIMEOUT;
    if scope.binding.has(Binding::BROKER) {
        (to.protocol == UDP && maps::caller(scope.anchor, to).is_some_and(is_waiting)).into()
    } else {
        maps::broker(scope.binding.profile).is_some_and(|address| address.is_at(to)).into()
    }
}

/// For a packet that reaches a broker's listener or its DNS socket. False drops it.
#[inline(always)]
pub fn admit(packet: Packet) -> bool {
    // SAFETY: a packet holds the program's context.
    if unsafe { admit_raw(packet.context()) } != 0 {
        return true;
    }
    // Out here, because the two stack frames would not fit in one chain of calls.
    if let (Some(scope), Some(socket)) = (Scope::current(), packet.socket()) {
        let (source, stranger) =
            (packet.source(socket.transport()), Decision::because(Reason::UNVOUCHED));
        report::decision(&scope, packet, scope.anchor, &source, &stranger);
    }
    false
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn admit_raw(context: *mut __sk_buff) -> u64 {
    // SAFETY: the caller passes the program's context.
    let packet = unsafe { Packet::from_context(context) };
    let Some(socket) = packet.socket() else {
        return 0;
    };
    let (protocol, plain) = (socket.transport(), packet.is_plain());
    // These are a resolver's answer, and the rest of a handshake whose SYN was admitted.
    if socket.state() == ESTABLISHED || plain && protocol == TCP && !packet.has_syn() {
        return 1;
    }
    (plain && file_caller(maps::anchor().cgroup, packet, &packet.source(protocol)).is_some()).into()
}

#[inline(always)]
fn file_caller(broker: u64, packet: Packet, source: &Destination) -> Option<()> {
    let key = PacketKey { broker, fingerprint: packet.fingerprint(source.protocol) };
    let caller = maps::in_flight(&key)?;
    let fits = caller.asked.protocol == source.protocol
        && now().wrapping_sub(caller.time) < IN_FLIGHT_TIMEOUT;
    caller.interface = packet.incoming_interface();
    let is_filed = fits
        && maps::set_caller(broker, source, caller)
        && (source.protocol != UDP
            || maps::set_caller(broker, &source.of_datagram(key.fingerprint[0]), caller));
    let _ = maps::IN_FLIGHT.remove(key);
    is_filed.then_some(())
}
