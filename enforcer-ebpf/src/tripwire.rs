//! Trips the wires on addresses and on bytes sent, and quarantines the workload, with no help from user space.
//!
//! Each function here is called from a program's own frame, since no deeper chain has stack to spare.
//! The basic programs cannot watch a wire, so they deny whatever one would have to see.

#![expect(unsafe_code, reason = "global functions are exported, and take raw pointers")]

use aya_ebpf::bindings::__sk_buff;
use bytemuck::Zeroable;
use enforcer_common::event::Capture;
use enforcer_common::state::{Anchor, Binding, CachedVerdict};
use enforcer_common::tripwire::{ALERT_INTERVAL, MAX_TRIPWIRES, PlaceWire, Trip, Wire};
use enforcer_common::{Decision, Destination, Reason};

use crate::context::{Process, now};
use crate::global::unpadded;
use crate::packet::Packet;
use crate::redirect::Attempt;
use crate::scope::Scope;
use crate::socket::Socket;
use crate::subject::Subject;
use crate::{IS_BASIC, capture, maps};

/// Notes in `attempt` the wire that it trips, if any. If that wire quarantines, the attempt is denied.
#[inline(always)]
pub fn check(scope: &Scope, attempt: &mut Attempt) {
    if IS_BASIC {
        return attempt.decision = Decision::because(Reason::NO_POLICY);
    }
    // SAFETY: a reference is a valid pointer.
    unsafe { check_wires_raw(scope.binding.table, attempt) };
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn check_wires_raw(table: u64, attempt: *mut Attempt) -> u64 {
    // SAFETY: the pointer is null or valid.
    let Some(attempt) = (unsafe { attempt.as_mut() }) else {
        return 0;
    };
    let Some(wires) = maps::tripwires(table) else {
        attempt.decision = Decision::because(Reason::NO_POLICY);
        return 0;
    };
    let mut places = wires.places.iter().take_while(|place| place.wire.number != 0);
    if let Some(place) = places.find(|place| catches(place, attempt)) {
        attempt.wire = place.wire;
        if place.wire.quarantines != 0 && attempt.decision.reason.allows() {
            let class = attempt.decision.class;
            attempt.decision = Decision { class, ..Decision::because(Reason::QUARANTINE) };
        }
    }
    1
}

/// Global, since Linux 6.1 would otherwise walk each way through it for each of the 64 wires.
#[inline(always)]
fn catches(place: &PlaceWire, attempt: &Attempt) -> bool {
    // SAFETY: a reference is a valid pointer.
    unsafe { catches_raw(unpadded(place), unpadded(attempt)) != 0 }
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn catches_raw(place: *const PlaceWire, attempt: *const Attempt) -> u64 {
    // SAFETY: each pointer is null or valid.
    let (Some(place), Some(attempt)) = (unsafe { (place.as_ref(), attempt.as_ref()) }) else {
        return 0;
    };
    place.catches(&attempt.to.address, &attempt.decision).into()
}

/// Acts on the wire that [`check`] found, once the attempt itself has been reported.
#[inline(always)]
pub fn fire(scope: &Scope, attempt: &Attempt) {
    if !IS_BASIC {
        // SAFETY: a reference is a valid pointer.
        unsafe { fire_raw(unpadded(scope), unpadded(attempt)) };
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn fire_raw(scope: *const Scope, attempt: *const Attempt) -> u64 {
    // SAFETY: each pointer is null or valid.
    let (Some(scope), Some(attempt)) = (unsafe { (scope.as_ref(), attempt.as_ref()) }) else {
        return 0;
    };
    trip(scope, attempt.workload, attempt.wire, |header| {
        (header.cgroup, header.server, header.pid) = (Process.cgroup(), attempt.to, Process.pid());
    });
    1
}

/// Counts a packet that has passed against its workload's limits. False drops it.
#[inline(always)]
pub fn outgoing(packet: Packet, anchor: &Anchor) -> bool {
    // SAFETY: a packet holds the program's context.
    !anchor.may_have(Binding::BYTE_LIMITS)
        || !IS_BASIC && unsafe { meter_raw(packet.context()) != 0 }
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn meter_raw(context: *mut __sk_buff) -> u64 {
    // SAFETY: the caller passes the program's context.
    let packet = unsafe { Packet::from_context(context) };
    let (Some(scope), Some(socket)) = (Scope::current(), packet.socket()) else {
        return 0;
    };
    (!scope.binding.has(Binding::BYTE_LIMITS) || meter(&scope, packet, socket)).into()
}

#[inline(always)]
fn meter(scope: &Scope, packet: Packet, socket: Socket) -> bool {
    let bytes = u64::from(packet.payload(socket.transport()).length);
    if bytes == 0 || stays_inside(scope, packet, socket) {
        return true;
    }
    let (workload, time) = (scope.workload(packet).id, now());
    let Some(wires) = maps::tripwires(scope.binding.table) else {
        return false;
    };
    let Some(state) = maps::wire_state(workload, scope.anchor) else {
        return wires.limits[0].wire.quarantines == 0;
    };
    let mut passes = true;
    for (limit, sent) in wires.limits.iter().zip(&mut state.sent) {
        if limit.wire.number == 0 {
            break;
        }
        sent.roll(time, limit.period);
        maps::add(&mut sent.count, bytes);
        if sent.count > limit.bytes {
            let wire = u64::from(bytemuck::cast::<_, u16>(limit.wire));
            // SAFETY: a packet holds the program's context, and a reference is a valid pointer.
            if unsafe { exceeded_raw(packet.context(), unpadded(scope), workload, wire) } != 0 {
                sent.count = 0;
            }
            passes &= limit.wire.quarantines == 0;
        }
    }
    passes
}

/// Whether the packet is for one of the workload's own loopback sockets.
#[inline(always)]
fn stays_inside(scope: &Scope, packet: Packet, socket: Socket) -> bool {
    scope.binding.has(Binding::OWN_LOOPBACK)
        && socket
            .socket_state()
            .and_then(|state| scope.cached_verdict(state))
            .is_some_and(|cached| cached.flags & CachedVerdict::OWN_PEER != 0)
        && packet.destination(0).address.is_loopback()
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn exceeded_raw(
    context: *mut __sk_buff,
    scope: *const Scope,
    workload: u64,
    wire: u64,
) -> u64 {
    // SAFETY: the caller passes the program's context, and the pointer is null or valid.
    let (packet, scope) = unsafe { (Packet::from_context(context), scope.as_ref()) };
    let (Some(scope), Some(socket)) = (scope, packet.socket()) else {
        return 0;
    };
    // The socket's own peer may be a broker, or an address that NAT chose, so it is not reported.
    let describe = |header: &mut Capture| {
        header.cgroup = packet.cgroup();
        let (to, pid): (&Destination, _) = match (socket.flow(), socket.redirect()) {
            (Some(flow), _) if flow.to.protocol != 0 => (&flow.to, flow.pid),
            (_, Some(redirect)) if redirect.is_in_place_of(&socket.peer()) => {
                (&redirect.caller.asked, redirect.caller.pid)
            }
            (_, Some(redirect)) => return header.pid = redirect.caller.pid,
            _ => return,
        };
        (header.server, header.pid) = (*to, pid);
    };
    trip(scope, workload, bytemuck::cast(wire as u16), describe).into()
}

/// Returns false if the workload was to be quarantined, and could not be.
#[inline(always)]
fn trip(scope: &Scope, workload: u64, wire: Wire, describe: impl FnOnce(&mut Capture)) -> bool {
    let is_quarantined = wire.quarantines != 0 && maps::quarantine(workload);
    if is_quarantined || may_alert(scope, workload, wire) {
        let trip = Trip { wire, is_quarantined: is_quarantined.into(), ..Trip::zeroed() };
        capture::notice((workload, scope.anchor), Capture::TRIP, |header, body| {
            (header.revision, *body) = (scope.binding.revision, trip);
            describe(header);
        });
    }
    wire.quarantines == 0 || is_quarantined || maps::is_quarantined(workload)
}

/// With no room to remember an alert, none is given, since each attempt would give another.
#[inline(always)]
fn may_alert(scope: &Scope, workload: u64, wire: Wire) -> bool {
    if wire.quarantines != 0 && maps::is_quarantined(workload) {
        return false;
    }
    let Some(state) = maps::wire_state(workload, scope.anchor) else {
        return false;
    };
    // Linux 6.1 cannot see that the index is in range, unless the compiler keeps a last mask.
    let index = core::hint::black_box(usize::from(wire.number)) % MAX_TRIPWIRES;
    let (time, quiet_until) = (now(), &mut state.quiet_until[index]);
    let is_due = time >= *quiet_until;
    if is_due {
        *quiet_until = time + ALERT_INTERVAL;
    }
    is_due
}
