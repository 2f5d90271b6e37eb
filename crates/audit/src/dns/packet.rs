//! Finds the far end and the payload of a captured packet.

use std::net::SocketAddr;

use etherparse::{LaxNetSlice, LaxSlicedPacket, TransportSlice};

pub struct Packet<'a> {
    /// Where it is going if it is outgoing, and where it came from otherwise.
    pub remote: SocketAddr,
    pub tcp: Option<Segment>,
    pub payload: &'a [u8],
}

#[derive(Clone, Copy)]
pub struct Segment {
    pub sequence: u32,
    pub opens: bool,
}

pub fn parse(bytes: &[u8], outgoing: bool) -> Option<Packet<'_>> {
    // The kernel cuts a datagram to its UDP length, and leaves the IP header's length as it was.
    let packet = LaxSlicedPacket::from_ip(bytes).ok()?;
    let (from, to): (std::net::IpAddr, std::net::IpAddr) = match packet.net? {
        LaxNetSlice::Ipv4(ip) => {
            (ip.header().source_addr().into(), ip.header().destination_addr().into())
        }
        LaxNetSlice::Ipv6(ip) => {
            (ip.header().source_addr().into(), ip.header().destination_addr().into())
        }
        LaxNetSlice::Arp(_) => return None,
    };
    let (from_port, to_port, tcp, payload) = match packet.transport? {
        TransportSlice::Udp(udp) => {
            (udp.source_port(), udp.destination_port(), None, udp.payload())
        }
        TransportSlice::Tcp(tcp) => {
            let segment = Segment { sequence: tcp.sequence_number(), opens: tcp.syn() };
            (tcp.source_port(), tcp.destination_port(), Some(segment), tcp.payload())
        }
        _ => return None,
    };
    let remote = if outgoing { (to, to_port) } else { (from, from_port) };
    Some(Packet { remote: remote.into(), tcp, payload })
}
