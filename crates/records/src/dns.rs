//! The records of the DNS audit.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use enforcer_common::Class;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Origin, names};

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum RebindingKind {
    Flip,
    Mixed,
    Internal,
}

impl RebindingKind {
    pub const ALL: [Self; 3] = [Self::Flip, Self::Mixed, Self::Internal];

    pub fn name(self) -> &'static str {
        ["flip", "mixed", "internal"][self as usize]
    }
}

#[derive(Clone, Debug, JsonSchema, Serialize)]
pub struct Dns {
    /// In lower case and punycode, with no final dot. Unusual bytes are written `\DDD`.
    pub name: Arc<str>,
    /// Such as `A`, `AAAA` or `HTTPS`.
    pub query_type: String,
    /// Such as `NOERROR` or `NXDOMAIN`. A query that got no answer has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rcode: Option<String>,
    /// The server that the process asked for.
    pub resolver: SocketAddr,
    /// The aliases that led on from the name, in order.
    pub cnames: Vec<String>,
    /// The first 64 addresses, prohibited ones first if there were more.
    pub answers: Vec<Answer>,
    #[serde(flatten)]
    pub origin: Arc<Origin>,
    /// The process that asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
}

#[derive(Clone, Debug, JsonSchema, Serialize)]
pub struct Answer {
    pub address: IpAddr,
    #[schemars(extend("enum" = names(Class::ALL)))]
    pub class: &'static str,
    /// In seconds: the least of the address's own and its aliases'.
    pub ttl: u32,
}

#[derive(Clone, Debug, JsonSchema, Serialize)]
pub struct Rebinding {
    /// The name that was asked for.
    pub name: Arc<str>,
    /// `flip`: it was public before. `mixed`: it is both at once. `internal`: it never was public.
    #[schemars(extend("enum" = RebindingKind::ALL.map(RebindingKind::name)))]
    pub kind: &'static str,
    /// The prohibited address that it gave.
    pub address: IpAddr,
    /// That address's class.
    #[schemars(extend("enum" = names(Class::ALL)))]
    pub class: &'static str,
    /// A public address that it gave before, or beside this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<IpAddr>,
    #[serde(flatten)]
    pub origin: Arc<Origin>,
}
