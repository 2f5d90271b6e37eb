//! Copies the packets of DNS sockets out for the audit, and queues the other entries of their ring buffer.
//! It never affects a verdict.

#![expect(unsafe_code, reason = "global functions are exported, and take raw pointers")]

use core::mem::MaybeUninit;

use aya_ebpf::bindings::{__sk_buff, BPF_RB_NO_WAKEUP};
use bytemuck::{Pod, Zeroable};
use enforcer_common::broker::DNS_PORT;
use enforcer_common::event::{Capture, RING_HEADER_BYTES};
use enforcer_common::state::{Binding, Counters, SocketState};
use enforcer_common::{Destination, Reason};

use crate::context::now;
use crate::maps::{self, CAPTURES};
use crate::packet::Packet;
use crate::report;
use crate::scope::Scope;
use crate::subject::Subject;

#[repr(C)]
struct Entry<const SIZE: usize> {
    header: MaybeUninit<Capture>,
    bytes: MaybeUninit<[u8; SIZE]>,
}

/// Sets or clears the flags that say that a socket is talking to a DNS server.
#[inline(always)]
pub fn flag_dns_socket(socket_state: &mut SocketState, to: &Destination, reason: Reason, pid: u32) {
    socket_state.flags &= !SocketState::QUERYING;
    if to.port == DNS_PORT || reason == Reason::RESOLVER {
        socket_state.flags |= SocketState::QUERYING | SocketState::WATCHED;
        socket_state.asker = pid;
    }
}

#[inline(always)]
fn copy_out(packet: Packet, outgoing: bool) -> Option<()> {
    // A broker reports its look-ups itself, against the workload that they were for.
    let scope = Scope::current().filter(|scope| !scope.binding.has(Binding::BROKER))?;
    let socket = packet.socket()?;
    let workload = scope.workload(packet).id;
    let counters = maps::counters(workload, scope.anchor)?;
    let socket_state = socket.socket_state()?;
    let asked =
        if socket_state.sent.protocol != 0 { socket_state.sent } else { socket_state.connected };
    let mut header = Capture {
        time: now(),
        anchor: scope.anchor,
        workload,
        cgroup: packet.cgroup(),
        revision: scope.binding.revision,
        socket: packet.cookie(),
        server: if asked.protocol != 0 { asked } else { socket.peer() },
        pid: socket_state.asker,
        length: packet.length(),
        outgoing: outgoing.into(),
        recorded: scope.binding.has(Binding::RECORD_ALLOWED).into(),
    };
    if let Some(redirect) = socket.redirect().filter(|found| found.endpoint.equals(&header.server))
    {
        (header.server, header.recorded) = (redirect.caller.asked, Capture::BROKERED);
    }
    // A reservation has a constant size, so a packet takes the least of a few that holds it.
    let size = match header.length {
        ..=256 => size_of::<Entry<256>>(),
        257..=1536 => size_of::<Entry<1536>>(),
        1537..=8192 => size_of::<Entry<8192>>(),
        _ => size_of::<Entry<65600>>(),
    };
    // Hidden from the compiler, so that the four sizes share one copy of the check.
    let admitted = has_room_for(core::hint::black_box(size), counters).then_some(());
    let queued = admitted.and_then(|()| match header.length {
        ..=256 => queue::<256>(packet, &header),
        257..=1536 => queue::<1536>(packet, &header),
        1537..=8192 => queue::<8192>(packet, &header),
        _ => queue::<65600>(packet, &header),
    });
    if queued.is_none() {
        maps::add(&mut counters.dropped_captures, 1);
    }
    queued
}

#[inline(always)]
fn queue<const SIZE: usize>(packet: Packet, header: &Capture) -> Option<()> {
    let mut slot = CAPTURES.reserve_untyped::<Entry<SIZE>>(0)?;
    #[expect(unsafe_code, reason = "writing the whole entry first would take a loop")]
    // SAFETY: both fields may be uninitialised.
    let entry = unsafe { slot.assume_init_mut() };
    entry.header.write(*header);
    if packet.copy_to(&mut entry.bytes) {
        slot.submit(BPF_RB_NO_WAKEUP.into());
        Some(())
    } else {
        slot.discard(BPF_RB_NO_WAKEUP.into());
        None
    }
}

#[inline(always)]
fn has_room_for(size: usize, counters: &mut Counters) -> bool {
    report::admit(
        &mut counters.captures,
        &mut maps::anchor().captures,
        maps::ring_positions(&CAPTURES),
        size as u64 + RING_HEADER_BYTES,
    )
}

/// Queues an entry that is no packet. `fill` completes it in place, since the stack has no room for one.
///
/// Trips are few, and take no part of a workload's share, so that its own flood cannot hide one.
#[inline(always)]
pub fn notice<T: Pod>(
    (workload, anchor): (u64, u64),
    kind: u16,
    fill: impl FnOnce(&mut Capture, &mut T),
) {
    #[repr(C)]
    struct Notice<T>(Capture, T);

    let Some(counters) = maps::counters(workload, anchor) else {
        return;
    };
    let admitted = kind == Capture::TRIP || has_room_for(size_of::<Notice<T>>(), counters);
    let Some(mut slot) = admitted.then(|| CAPTURES.reserve_untyped(0)).flatten() else {
        return maps::add(&mut counters.dropped_captures, 1);
    };
    let (time, length) = (now(), size_of::<T>() as u32);
    let header = Capture { time, anchor, workload, length, outgoing: kind, ..Capture::zeroed() };
    let Notice(header, body) = slot.write(Notice(header, T::zeroed()));
    fill(header, body);
    slot.submit(BPF_RB_NO_WAKEUP.into());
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
    copy_out(packet, outgoing != 0).is_some().into()
}
