//! UDP-Lite has ports of its own, which no policy speaks of, so its sockets cannot be made.

use libc::{IPPROTO_UDPLITE, SOCK_DGRAM};

use crate::support::socket_types::assert_refused;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn udplite_sockets_are_refused_at_creation() {
    assert_refused("UDP-Lite", SOCK_DGRAM, [IPPROTO_UDPLITE; 2]);
}
