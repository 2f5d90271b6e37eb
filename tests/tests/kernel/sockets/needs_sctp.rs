//! SCTP passes none of the hooks that judge an address, so its sockets cannot be made.

use libc::{IPPROTO_SCTP, SOCK_SEQPACKET, SOCK_STREAM};

use crate::support::socket_types::assert_refused;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn sctp_sockets_are_refused_at_creation() {
    assert_refused("SCTP", SOCK_STREAM, [IPPROTO_SCTP; 2]);
    assert_refused("SCTP", SOCK_SEQPACKET, [IPPROTO_SCTP; 2]);
}
