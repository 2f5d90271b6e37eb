//! The protocol that a record names.

use enforcer_common::{Destination, TCP, UDP};

use crate::code::named_enum;

named_enum! {
    /// The protocol of a flow, or of a socket that was refused.
    Protocol {
        Tcp = "tcp",
        Udp = "udp",
        Icmp = "icmp",
        Sctp = "sctp",
        Udplite = "udplite",
        Raw = "raw",
        Other = "other",
    }
}

impl Protocol {
    /// A refused socket has no address, and the kernel's event has its protocol number as the port.
    pub fn of(destination: &Destination) -> Self {
        match destination.protocol {
            TCP => Self::Tcp,
            UDP => Self::Udp,
            _ if destination.address.0 != [0; 4] => Self::Other,
            _ => match i32::from(destination.port) {
                libc::IPPROTO_ICMP | libc::IPPROTO_ICMPV6 => Self::Icmp,
                libc::IPPROTO_SCTP => Self::Sctp,
                libc::IPPROTO_UDPLITE => Self::Udplite,
                libc::IPPROTO_TCP | libc::IPPROTO_UDP | libc::IPPROTO_RAW => Self::Raw,
                _ => Self::Other,
            },
        }
    }
}
