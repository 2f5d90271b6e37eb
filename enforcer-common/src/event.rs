//! What the kernel tells user space about one decision.

use bytemuck::{Pod, Zeroable};

use crate::{Decision, Destination, Verdict};

/// The kernel puts this much before each entry of a ring buffer.
pub const RING_HEADER_BYTES: u64 = 8;

/// One decision. All are one size, so a position in the ring buffer is also a count of them.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Event {
    /// Nanoseconds on `CLOCK_BOOTTIME`.
    pub time: u64,
    pub anchor: u64,
    pub workload: u64,
    /// The cgroup of the process, or of the socket where there is no process.
    pub cgroup: u64,
    /// As in [`crate::state::Binding::revision`].
    pub revision: u64,
    /// For a socket refused at creation, `port` holds its protocol number and the rest is zero.
    pub destination: Destination,
    pub decision: Decision,
    /// Zero if the backstop decided: a packet has no process.
    pub pid: u32,
    pub uid: u32,
    pub verdict: Verdict,
    pub padding: [u8; 3],
    pub comm: [u8; 16],
}

impl Event {
    /// The room that one takes in the ring buffer.
    pub const RING_BYTES: u64 = size_of::<Self>() as u64 + RING_HEADER_BYTES;
}
