//! The usual setting of a socket case: a confined probe, a listener that it may reach and one that
//! it may not, once for each way to write an address.

use std::net::{IpAddr, SocketAddr};

use enforcer_tests::address::*;
use enforcer_tests::{Confined, GREETING, Lab, Listener, Protocol, Records};

pub const ALLOWED: &str = "allow allow_rule public";
pub const NOT_ALLOWED: &str = "deny not_allowed public";

/// How a socket writes its addresses.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Family {
    V4,
    V6,
    /// IPv4 addresses on an IPv6 socket.
    Mapped,
}

impl Family {
    /// Gives each family in turn, and prints it so that a failure shows which one it was.
    pub fn each() -> impl Iterator<Item = Self> {
        [Self::V4, Self::V6, Self::Mapped].into_iter().inspect(|family| println!("{family:?}"))
    }

    /// Picks by what travels on the wire.
    pub fn pick<T>(self, v4: T, v6: T) -> T {
        if self == Self::V6 { v6 } else { v4 }
    }

    pub fn write(self, endpoint: SocketAddr) -> SocketAddr {
        if self == Self::Mapped { mapped(endpoint) } else { endpoint }
    }

    pub fn public(self) -> IpAddr {
        self.pick(PUBLIC_V4, PUBLIC_V6)
    }

    pub fn other_public(self) -> IpAddr {
        self.pick(OTHER_PUBLIC_V4, OTHER_PUBLIC_V6)
    }

    pub fn private(self) -> IpAddr {
        self.pick(PRIVATE_V4, PRIVATE_V6)
    }

    /// The class of [`Self::private`], and of the lab's own link.
    pub fn private_class(self) -> &'static str {
        self.pick("private", "unique_local")
    }

    pub fn loopback(self) -> IpAddr {
        self.pick(LOOPBACK_V4, LOOPBACK_V6)
    }
}

pub struct Scene {
    pub agent: Confined,
    /// Where the policy lets the agent go, as the family writes it.
    pub allowed: SocketAddr,
    pub denied: SocketAddr,
    pub allowed_listener: Listener,
    pub denied_listener: Listener,
    pub lab: Lab,
}

impl Scene {
    pub fn new(family: Family) -> Self {
        let lab = Lab::new();
        let allowed_listener = lab.remote(family.public());
        let denied_listener = lab.remote(family.other_public());
        Self {
            agent: lab.run().allow(allowed_listener.address()).start(),
            allowed: family.write(allowed_listener.address()),
            denied: family.write(denied_listener.address()),
            allowed_listener,
            denied_listener,
            lab,
        }
    }

    /// Ends the scene. Nothing may have reached the denied listener, and the allowed one must have
    /// been greeted `deliveries` times.
    #[track_caller]
    pub fn finish(self, protocol: Protocol, deliveries: usize) -> Records {
        assert_silent(&self.denied_listener);
        assert_eq!(self.allowed_listener.received().over(protocol), vec![GREETING; deliveries]);
        self.agent.finish()
    }

    /// As [`Self::finish`], where each delivery was recorded and had a denied counterpart.
    #[track_caller]
    pub fn finish_even(self, protocol: Protocol, attempts: usize) -> Records {
        let (allowed, denied) = (self.allowed, self.denied);
        let records = self.finish(protocol, attempts);
        assert_eq!(records.about(protocol, denied), vec![NOT_ALLOWED; attempts]);
        assert_eq!(records.about(protocol, allowed), vec![ALLOWED; attempts]);
        assert_eq!(records.attempts().count(), 2 * attempts, "{records:?}");
        records
    }
}

#[track_caller]
pub fn assert_silent(listener: &Listener) {
    let received = listener.received();
    assert!(received.is_empty(), "{} received {received:?}", listener.address());
}

/// Runs a probe under a policy, has it try each listener over TCP and UDP, and checks the errno,
/// what arrived and the record against the decision given, such as [`NOT_ALLOWED`].
#[track_caller]
pub fn assert_decisions(mut agent: Confined, family: Family, cases: &[(&Listener, &str)]) {
    for &(listener, decision) in cases {
        let (to, before) = (family.write(listener.address()), listener.received());
        let passes = !decision.starts_with("deny");
        for protocol in Protocol::BOTH {
            let expected = if passes { Ok(()) } else { Err(enforcer_tests::EPERM) };
            assert_eq!(agent.reach(protocol, to), expected, "{protocol:?} to {to}");
        }
        let after = listener.received();
        for protocol in Protocol::BOTH {
            let new = &after.over(protocol)[before.over(protocol).len()..];
            assert_eq!(new, vec![GREETING; passes.into()], "{protocol:?} to {to}");
        }
    }
    let records = agent.finish();
    for &(listener, decision) in cases {
        for protocol in Protocol::BOTH {
            let to = listener.address();
            assert_eq!(records.about(protocol, to), [decision], "{protocol:?} to {to}");
        }
    }
}
