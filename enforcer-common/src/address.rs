//! Addresses in the one form that the tables know: 128 bits, with IPv4 as `::ffff:a.b.c.d`.

use core::net::{IpAddr, Ipv6Addr, SocketAddr};

use bytemuck::{Pod, Zeroable};

/// The IP protocol number of TCP. MPTCP is judged as TCP.
pub const TCP: u8 = 6;
/// The IP protocol number of UDP.
pub const UDP: u8 = 17;

const MAPPED: u32 = 0xffff_u32.to_be();

/// An IP address, as four words in network byte order.
#[repr(C)]
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq, Pod, Zeroable)]
pub struct Address(pub [u32; 4]);

impl Address {
    /// An IPv4 address, given in network byte order.
    #[inline(always)]
    pub const fn v4(word: u32) -> Self {
        Self([0, 0, MAPPED, word])
    }

    #[inline(always)]
    pub const fn is_v4(&self) -> bool {
        self.0[0] | self.0[1] | (self.0[2] ^ MAPPED) == 0
    }

    /// The IPv4 address in the last 32 bits, which is where a NAT64 address carries it.
    #[inline(always)]
    pub const fn embedded_v4(&self) -> Self {
        Self::v4(self.0[3])
    }

    /// Whether this is in `127.0.0.0/8`, or is `::1`.
    #[inline(always)]
    pub const fn is_loopback(&self) -> bool {
        if self.is_v4() {
            u32::from_be(self.0[3]) >> 24 == 127
        } else {
            self.0[0] | self.0[1] | self.0[2] | (self.0[3] ^ 1_u32.to_be()) == 0
        }
    }

    /// Whether this is exactly `0.0.0.0` or `::`.
    #[inline(always)]
    pub const fn is_any(&self) -> bool {
        self.0[0] | self.0[1] | (self.0[2] & !MAPPED) | self.0[3] == 0
    }

    /// Equality without a branch for each word, which would multiply the verifier's work.
    #[inline(always)]
    pub const fn same(&self, other: &Self) -> bool {
        let (a, b) = (&self.0, &other.0);
        (a[0] ^ b[0]) | (a[1] ^ b[1]) | (a[2] ^ b[2]) | (a[3] ^ b[3]) == 0
    }
}

impl From<IpAddr> for Address {
    fn from(address: IpAddr) -> Self {
        let wide = match address {
            IpAddr::V4(v4) => v4.to_ipv6_mapped(),
            IpAddr::V6(v6) => v6,
        };
        bytemuck::cast(wide.octets())
    }
}

impl From<Address> for IpAddr {
    fn from(address: Address) -> Self {
        Ipv6Addr::from(bytemuck::cast::<_, [u8; 16]>(address)).to_canonical()
    }
}

/// Where a socket wants to go.
#[repr(C)]
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq, Pod, Zeroable)]
pub struct Destination {
    pub address: Address,
    /// In host byte order.
    pub port: u16,
    /// An IP protocol number. Only [`TCP`] and [`UDP`] can be allowed.
    pub protocol: u8,
    padding: u8,
}

impl Destination {
    #[inline(always)]
    pub const fn new(address: Address, port: u16, protocol: u8) -> Self {
        Self { address, port, protocol, padding: 0 }
    }

    /// Stands for the one datagram from this source that begins with these four bytes. While it waits
    /// for the broker, another workload may take the port.
    #[inline(always)]
    pub const fn of_datagram(mut self, start: u32) -> Self {
        (self.address.0[0], self.padding) = (self.address.0[0] ^ start, 1);
        self
    }

    pub fn of(target: SocketAddr, protocol: u8) -> Self {
        Self::new(target.ip().into(), target.port(), protocol)
    }

    pub fn socket_address(&self) -> SocketAddr {
        SocketAddr::new(self.address.into(), self.port)
    }

    /// Equality, the protocol included, in a form that is cheap for the verifier.
    #[inline(always)]
    pub const fn equals(&self, other: &Self) -> bool {
        self.protocol == other.protocol && self.same_address_and_port(other)
    }

    #[inline(always)]
    pub const fn same_address_and_port(&self, other: &Self) -> bool {
        self.port == other.port && self.address.same(&other.address)
    }

    #[deprecated = "it ignores the protocol: use `equals` or `same_address_and_port`"]
    pub const fn same(&self, other: &Self) -> bool {
        self.same_address_and_port(other)
    }
}
