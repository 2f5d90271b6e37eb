//! The small numbers that the kernel reports, and the names that records give them.
//!
//! Each is a byte with constants rather than an enum, so that any byte read from a map is valid.

use bytemuck::{Pod, Zeroable};

macro_rules! codes {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $constant:ident = $number:literal $text:literal,)+ }) => {
        $(#[$doc])*
        #[repr(transparent)]
        #[derive(Clone, Copy, Eq, Hash, Ord, PartialEq, PartialOrd, Pod, Zeroable)]
        pub struct $name(pub u8);

        impl $name {
            $($(#[$about])* pub const $constant: Self = Self($number);)+

            pub const ALL: &[Self] = &[$(Self::$constant),+];

            /// The name used in records and on the command line.
            pub const fn name(self) -> &'static str {
                match self.0 {
                    $($number => $text,)+
                    _ => "unknown",
                }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|code| code.name() == name)
            }
        }

        impl core::fmt::Display for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.pad(self.name())
            }
        }

        impl core::fmt::Debug for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.pad(self.name())
            }
        }
    };
}

codes! {
    /// The kind of place that an address leads to. All but `public` are prohibited.
    /// Zero is no class: the decision did not involve an address, or the table was missing.
    Class {
        PUBLIC = 1 "public",
        METADATA = 2 "metadata",
        UNSPECIFIED = 3 "unspecified",
        LOOPBACK = 4 "loopback",
        PRIVATE = 5 "private",
        UNIQUE_LOCAL = 6 "unique_local",
        LINK_LOCAL = 7 "link_local",
        CGNAT = 8 "cgnat",
        MULTICAST = 9 "multicast",
        DOCUMENTATION = 10 "documentation",
        BENCHMARK = 11 "benchmark",
        TRANSLATION = 12 "translation",
        RESERVED = 13 "reserved",
        INTERNAL = 14 "internal",
        HOST = 15 "host",
    }
}

codes! {
    /// Why a destination was allowed or denied.
    Reason {
        /// The workload's table was not found. It is zero so that empty memory denies.
        NO_POLICY = 0 "no_policy",
        QUARANTINE = 1 "quarantine",
        DENY_RULE = 2 "deny_rule",
        PROHIBITED_CLASS = 3 "prohibited_class",
        NOT_ALLOWED = 4 "not_allowed",
        /// An IP socket that is not TCP, MPTCP or UDP.
        SOCKET_TYPE = 5 "socket_type",
        /// A packet with IPv4 options or IPv6 extension headers, which can carry a source route.
        IP_OPTIONS = 6 "ip_options",
        /// A packet for a profile's broker that no workload of the profile sent.
        UNVOUCHED = 7 "unvouched",
        INBOUND = 8 "inbound",
        BROKER = 9 "broker",
        RESOLVER = 10 "resolver",
        OWN_LOOPBACK = 11 "own_loopback",
        ALLOW_RULE = 12 "allow_rule",
        /// Sent to the profile's own broker in place of the address that was asked for.
        REDIRECTED = 13 "redirected",
    }
}

impl Reason {
    #[inline(always)]
    pub const fn allows(self) -> bool {
        self.0 >= Self::INBOUND.0 && self.0 <= Self::REDIRECTED.0
    }
}

codes! {
    /// What happened to an attempt.
    Verdict {
        DENY = 0 "deny",
        ALLOW = 1 "allow",
        /// Let through only because the profile is in audit mode.
        WOULD_DENY = 2 "would_deny",
    }
}

impl Verdict {
    /// Audit mode softens every denial but a quarantine.
    #[inline(always)]
    pub const fn of(reason: Reason, audit: bool) -> Self {
        if reason.allows() {
            Self::ALLOW
        } else if audit && reason.0 != Reason::QUARANTINE.0 {
            Self::WOULD_DENY
        } else {
            Self::DENY
        }
    }
}
