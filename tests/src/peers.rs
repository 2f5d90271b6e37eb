//! What the benchmark compares with: programs that do nothing, and a filter like systemd's.

use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;

pub use crate::program::Attached;
use crate::program::{EXIT, SET, attach, op};
use crate::{Cgroup, bpf};

/// The hooks that `enforcer` uses, by its names for them.
pub const HOOKS: [(&str, u32); 9] = [
    ("sock_create", 2),
    ("connect4", 10),
    ("sendmsg4", 14),
    ("egress", 1),
    ("ingress", 0),
    ("post_bind4", 12),
    ("connect6", 11),
    ("sendmsg6", 15),
    ("post_bind6", 13),
];

/// A program on each of [`HOOKS`] that allows at once.
pub fn empty_programs(cgroup: &Cgroup) -> Vec<Attached> {
    HOOKS.map(|(_, hook)| attach(&[op(SET, 0, 0, 0, 1), op(EXIT, 0, 0, 0, 0)], hook, cgroup)).into()
}

/// Looks the remote IPv4 address of each packet up in a trie, in and out, and drops it if it is not
/// there. That is the work of systemd's `IPAddressDeny=any` with `IPAddressAllow=`.
pub fn prefix_filter(cgroup: &Cgroup, allowed: &[(Ipv4Addr, u32)]) -> Vec<Attached> {
    const COPY: u8 = 0xbf;
    const ADD: u8 = 0x07;
    const STORE_CONSTANT: u8 = 0x62;
    const LOAD_WIDE: u8 = 0x18;
    const CALL: u8 = 0x85;
    const SKIP_IF_EQUAL: u8 = 0x15;
    let (map_lookup_elem, skb_load_bytes, stack) = (1, 26, 10);
    let trie = bpf::trie_of(allowed);
    let filter = |(hook, offset)| {
        let code = [
            op(STORE_CONSTANT, stack, 0, -8, 32),
            op(SET, 2, 0, 0, offset),
            op(COPY, 3, stack, 0, 0),
            op(ADD, 3, 0, 0, (-4_i32).cast_unsigned()),
            op(SET, 4, 0, 0, 4),
            op(CALL, 0, 0, 0, skb_load_bytes),
            op(LOAD_WIDE, 1, 1, 0, trie.as_raw_fd().cast_unsigned()),
            op(0, 0, 0, 0, 0),
            op(COPY, 2, stack, 0, 0),
            op(ADD, 2, 0, 0, (-8_i32).cast_unsigned()),
            op(CALL, 0, 0, 0, map_lookup_elem),
            op(SKIP_IF_EQUAL, 0, 0, 1, 0),
            op(SET, 0, 0, 0, 1),
            op(EXIT, 0, 0, 0, 0),
        ];
        attach(&code, hook, cgroup)
    };
    [(0, 12), (1, 16)].map(filter).into()
}
