//! Whom a decision is about: a process, or the socket of a packet.

pub trait Subject: Copy {
    fn cgroup(self) -> u64;
    /// The anchor's child that holds the subject, or the anchor if none does.
    fn child_of(self, anchor: u64) -> u64;
}

/// [`Subject::child_of`], given the id of the subject's ancestor at each depth.
///
/// The search is in the kernel because user space in a cgroup namespace cannot know an anchor's depth.
#[inline(always)]
pub fn child(anchor: u64, ancestor: impl Fn(u32) -> u64) -> u64 {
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
