//! Prefixes in the tables' form: 128 bits, with IPv4 inside `::ffff:0:0/96`.
//!
//! The two families are separate spaces. No IPv6 prefix, not even `::/0`, contains an IPv4 one.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use enforcer_common::Address;
use ipnet::IpNet;

/// The order puts a prefix just before all that it contains.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct Prefix {
    v4: bool,
    bits: u128,
    length: u8,
}

impl Prefix {
    pub const ALL_V6: Self = Self::new(0, 0);
    pub const ALL_V4: Self = Self::new(0xffff << 32, 96);

    /// The first `length` of the bits.
    pub const fn new(bits: u128, length: u8) -> Self {
        let bits = match length {
            0 => 0,
            1..128 => bits & u128::MAX << (128 - length),
            _ => bits,
        };
        Self { v4: length >= 96 && bits >> 32 == 0xffff, bits, length }
    }

    pub const fn length(self) -> u8 {
        self.length
    }

    pub fn address(self) -> IpAddr {
        Ipv6Addr::from_bits(self.bits).to_canonical()
    }

    /// The prefix of this one that is `length` bits long.
    pub const fn shortened(self, length: u8) -> Self {
        Self::new(self.bits, length)
    }

    /// The IPv4 prefix that this one stands for, given that it is inside a NAT64 prefix.
    pub fn embedded_v4(self) -> Self {
        Self::from(IpAddr::V4(Ipv4Addr::from_bits(self.bits as u32))).shortened(self.length)
    }

    pub fn contains(self, other: Self) -> bool {
        self.v4 == other.v4
            && self.length <= other.length
            && (self.bits ^ other.bits).leading_zeros() >= u32::from(self.length)
    }

    /// A key that orders a table's blocks, where the families share one space.
    pub const fn table_order(self) -> (u128, u8) {
        (self.bits, self.length)
    }
}

impl From<IpAddr> for Prefix {
    fn from(address: IpAddr) -> Self {
        let wide = match address {
            IpAddr::V4(v4) => v4.to_ipv6_mapped(),
            IpAddr::V6(v6) => v6,
        };
        Self::new(wide.to_bits(), 128)
    }
}

impl From<Address> for Prefix {
    fn from(address: Address) -> Self {
        IpAddr::from(address).into()
    }
}

impl From<IpNet> for Prefix {
    fn from(net: IpNet) -> Self {
        Self::from(net.addr()).shortened(128 - net.max_prefix_len() + net.prefix_len())
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.length {
            128 => self.address().fmt(f),
            length => write!(f, "{}/{}", self.address(), length - if self.v4 { 96 } else { 0 }),
        }
    }
}

/// Prefixes that can be searched in logarithmic time. Only the outermost are kept.
#[derive(Clone, Debug)]
pub(crate) struct PrefixSet(Vec<Prefix>);

impl PrefixSet {
    /// The widest member that contains `inner`.
    pub fn around(&self, inner: Prefix) -> Option<Prefix> {
        let before = &self.0[..self.0.partition_point(|member| *member <= inner)];
        before.last().copied().filter(|member| member.contains(inner))
    }
}

impl FromIterator<IpNet> for PrefixSet {
    fn from_iter<I: IntoIterator<Item = IpNet>>(nets: I) -> Self {
        let mut members: Vec<_> = nets.into_iter().map(Prefix::from).collect();
        members.sort_unstable();
        members.dedup_by(|next, kept| kept.contains(*next));
        Self(members)
    }
}
