//! A sock_diag datagram is refused or read within its bounds, and a request to abort a socket names
//! exactly the socket that was described.
#![cfg_attr(fuzzing, no_main)]

mod entry;
#[expect(dead_code, reason = "a dump's request takes no input")]
#[path = "../../crates/linux/src/sockets/wire.rs"]
mod wire;

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use enforcer_common::TCP;

#[cfg(not(fuzzing))]
use self::entry::main;
use self::wire::Reply;

/// The sizes and places that `linux/netlink.h` and `linux/inet_diag.h` give.
const HEADER_BYTES: usize = 16;
const DESCRIPTION_BYTES: usize = 72;
const IDENTITY_IN_DESCRIPTION: Range<usize> = 4..52;
const IDENTITY_IN_REQUEST: usize = HEADER_BYTES + 8;

/// What `wire` fills in. The real one's fields are private to its module.
struct Socket {
    protocol: u8,
    local: SocketAddr,
    peer: SocketAddr,
    cookie: u64,
    inode: u64,
    cgroup: Option<u64>,
    storage: Option<[u8; 16]>,
    state: u8,
    family: u8,
    identity: wire::Identity,
}

fn check(input: &[u8]) {
    let Ok(replies) = wire::replies(input) else {
        return;
    };
    let mut covered = 0;
    for reply in replies {
        covered += HEADER_BYTES;
        match reply {
            Reply::Socket(body) => {
                covered += body.len();
                assert_read_faithfully(body);
            }
            Reply::End(code) => assert!(contains(input, &code.to_ne_bytes())),
        }
    }
    assert!(covered <= input.len(), "messages overlap");
}

fn assert_read_faithfully(body: &[u8]) {
    let Ok(socket) = wire::socket(TCP, body) else {
        let bare = body.get(..DESCRIPTION_BYTES);
        return assert!(bare.is_none_or(|bare| wire::socket(TCP, bare).is_ok()));
    };
    let (identity, attributes) = (&body[IDENTITY_IN_DESCRIPTION], &body[DESCRIPTION_BYTES..]);
    assert_eq!([socket.family, socket.state], body[..2]);
    assert_eq!(identity[40..44], (socket.cookie as u32).to_ne_bytes());
    assert_eq!(identity[44..], ((socket.cookie >> 32) as u32).to_ne_bytes());
    assert_eq!(body[68..DESCRIPTION_BYTES], (socket.inode as u32).to_ne_bytes());
    for (end, endpoint) in [socket.local, socket.peer].into_iter().enumerate() {
        assert_eq!(identity[2 * end..][..2], endpoint.port().to_be_bytes());
        let expected = &identity[4 + 16 * end..][..16];
        match endpoint.ip() {
            IpAddr::V4(address) if i32::from(socket.family) == libc::AF_INET => {
                assert_eq!(address.octets(), expected[..4]);
            }
            IpAddr::V4(address) => assert_eq!(address.to_ipv6_mapped().octets(), expected),
            IpAddr::V6(address) => assert_eq!(address.octets(), expected),
        }
    }
    assert!(socket.cgroup.is_none_or(|id| contains(attributes, &id.to_ne_bytes())));
    assert!(socket.storage.is_none_or(|value| contains(attributes, &value)));

    let request = wire::destroy(&socket);
    assert_eq!(request[HEADER_BYTES..][..2], [socket.family, socket.protocol]);
    assert_eq!(request[IDENTITY_IN_REQUEST..], *identity);
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}
