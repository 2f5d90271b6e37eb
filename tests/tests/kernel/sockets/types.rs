//! An IP socket that is not TCP or UDP cannot be made, even by root.

use libc::{IPPROTO_ICMP, IPPROTO_ICMPV6, IPPROTO_RAW, IPPROTO_TCP, IPPROTO_UDP};
use libc::{SOCK_DGRAM, SOCK_RAW};

use crate::support::socket_types::assert_refused;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn raw_sockets_are_refused_at_creation() {
    assert_refused("raw", SOCK_RAW, [IPPROTO_ICMP, IPPROTO_ICMPV6]);
    for protocol in [IPPROTO_RAW, IPPROTO_TCP, IPPROTO_UDP] {
        assert_refused("raw", SOCK_RAW, [protocol; 2]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn ping_sockets_are_refused_at_creation() {
    assert_refused("ping", SOCK_DGRAM, [IPPROTO_ICMP, IPPROTO_ICMPV6]);
}
