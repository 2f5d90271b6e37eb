//! Addresses for listeners. None exists in a lab until a listener is put on it.
//!
//! The public ones are AS112 sink space, which is meant to absorb stray traffic. No metadata
//! address belongs here: those are checked by verdict alone.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

pub const PUBLIC_V4: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 175, 48, 77));
pub const PUBLIC_V6: IpAddr = IpAddr::V6(Ipv6Addr::new(0x2620, 0x4f, 0x8000, 0, 0, 0, 0, 0x77));
pub const OTHER_PUBLIC_V4: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 175, 48, 78));
pub const OTHER_PUBLIC_V6: IpAddr =
    IpAddr::V6(Ipv6Addr::new(0x2620, 0x4f, 0x8000, 0, 0, 0, 0, 0x78));
pub const PRIVATE_V4: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 5));
pub const PRIVATE_V6: IpAddr = IpAddr::V6(Ipv6Addr::new(0xfd10, 0, 0, 0, 0, 0, 0, 5));
pub const LINK_LOCAL_V4: IpAddr = IpAddr::V4(Ipv4Addr::new(169, 254, 77, 7));
pub const LOOPBACK_V4: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
pub const LOOPBACK_V6: IpAddr = IpAddr::V6(Ipv6Addr::LOCALHOST);

/// The host's end of the link. These two always exist.
pub const HOST_V4: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 77, 0, 1));
pub const HOST_V6: IpAddr = IpAddr::V6(Ipv6Addr::new(0xfd77, 0, 0, 0, 0, 0, 0, 1));
/// The internet's end of the link. These two always exist.
pub const GATEWAY_V4: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 77, 0, 2));
pub const GATEWAY_V6: IpAddr = IpAddr::V6(Ipv6Addr::new(0xfd77, 0, 0, 0, 0, 0, 0, 2));

/// An IPv4 endpoint as an IPv6 socket writes it. An IPv6 endpoint stays as it is.
pub fn mapped(endpoint: SocketAddr) -> SocketAddr {
    match endpoint {
        SocketAddr::V4(v4) => (v4.ip().to_ipv6_mapped(), v4.port()).into(),
        SocketAddr::V6(_) => endpoint,
    }
}

/// The address that binds to every address of the same family.
pub fn wildcard(like: IpAddr) -> IpAddr {
    if like.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
}
