//! Finds the addresses at which workloads reach a broker, from this network namespace and from others.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use anyhow::{Result, anyhow};
use bytemuck::Zeroable;
use enforcer_common::Address;
use enforcer_common::broker::BrokerAddress;

use super::Host;
use super::sockets::Sockets;

/// Only the default route leads to these. Connecting a UDP socket sends nothing.
const FAR_AWAY: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)),
    IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1)),
];

/// `configured` is the policy's `address`. With `is_local`, no other namespace gets a way in. The second
/// result says if a configured address cannot be used.
pub fn of(
    cgroup: u64,
    sockets: &Sockets,
    (configured, is_local): (&[IpAddr], bool),
    host: &Host,
    earlier: Option<BrokerAddress>,
) -> Result<(BrokerAddress, Result<()>)> {
    let is_own = |address: &IpAddr| {
        host.addresses.contains(address) && (sockets.has_ipv6 || address.is_ipv4())
    };
    let is_reachable = |address: &IpAddr| match address {
        IpAddr::V4(v4) => !v4.is_loopback() && !v4.is_link_local(),
        IpAddr::V6(v6) => !v6.is_loopback() && !v6.is_unicast_link_local(),
    };
    let remote = |far_away: IpAddr| {
        let fits = |address: &IpAddr| {
            address.is_ipv4() == far_away.is_ipv4() && is_own(address) && !is_local
        };
        if !configured.is_empty() {
            return configured.iter().copied().find(fits).map(Address::from);
        }
        // Open connections lead to the earlier address, so that stays while the host has it.
        let earlier = earlier.iter().flat_map(|at| [at.remote_v4, at.remote_v6]).map(IpAddr::from);
        let by_route = std::iter::once_with(|| source_towards(far_away)).flatten();
        let mut all = earlier.chain(by_route).chain(host.addresses.iter().copied());
        all.find(|address| fits(address) && is_reachable(address)).map(Address::from)
    };
    let [v4, v6] = FAR_AWAY.map(remote);
    let loopback = Some(IpAddr::from(Ipv6Addr::LOCALHOST)).filter(is_own);
    let address = BrokerAddress {
        cgroup,
        namespace: sockets.namespace()?,
        local_v6: loopback.map_or(BrokerAddress::LOCAL_V4, Address::from),
        remote_v4: v4.unwrap_or(Address::zeroed()),
        // An IPv6 socket can reach an IPv4 address too.
        remote_v6: v6.or(v4).unwrap_or(Address::zeroed()),
        port: sockets.port,
        ..BrokerAddress::zeroed()
    };
    let foreign = configured.iter().find(|address| !is_own(address) && !is_local);
    let unusable = foreign.map(|address| {
        anyhow!("{address} in `[broker]` is no address of this host, so containers cannot use it")
    });
    Ok((address, unusable.map_or(Ok(()), Err)))
}

fn source_towards(target: IpAddr) -> Option<IpAddr> {
    let any: IpAddr =
        if target.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((target, 9)).and_then(|()| socket.local_addr()).ok().map(|own| own.ip())
}
