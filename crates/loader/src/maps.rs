//! The maps of the current layout that user space reads and writes.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;

use bytemuck::{Pod, Zeroable};
use enforcer_common::state::{Anchor, ProofAnswer, Totals, control};
use enforcer_common::table::{Block, BlockKey, EndpointKey, Grant, GrantKey};
use enforcer_common::{Address, Reason};

use super::map::Map;
use super::tallies::Tallies;

/// The key of a longest-prefix trie.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Prefixed<K> {
    pub bits: u32,
    pub data: K,
}

impl From<IpAddr> for Prefixed<Address> {
    fn from(address: IpAddr) -> Self {
        Self { bits: 128, data: address.into() }
    }
}

pub struct Maps {
    pub anchors: Map<u64, Anchor>,
    pub control: Map<u32, u32>,
    pub endpoints: Map<EndpointKey, Reason>,
    pub blocks: Map<Prefixed<BlockKey>, Block>,
    pub grants: Map<Prefixed<GrantKey>, Grant>,
    pub host: Map<Prefixed<Address>, u8>,
    pub tallies: Tallies,
    pub totals: Map<u32, Totals>,
    pub proofs: Map<u64, ProofAnswer>,
}

/// The maps that a layout pins. With the quarantine, they are all that the hooks keep state in.
pub const PINNED: [&str; 14] = [
    "ANCHORS",
    "CONTROL",
    "ENDPOINTS",
    "BLOCKS",
    "GRANTS",
    "HOST",
    "TALLIES",
    "SPARE_TALLIES",
    "TOTALS",
    "PROOFS",
    "SOCKETS",
    "RECENT",
    "EVENTS",
    "CAPTURES",
];

impl Maps {
    pub fn open(find: impl Fn(&str) -> io::Result<OwnedFd>) -> io::Result<Self> {
        Ok(Self {
            anchors: Map::new(find("ANCHORS")?)?,
            control: Map::new(find("CONTROL")?)?,
            endpoints: Map::new(find("ENDPOINTS")?)?,
            blocks: Map::new(find("BLOCKS")?)?,
            grants: Map::new(find("GRANTS")?)?,
            host: Map::new(find("HOST")?)?,
            tallies: Tallies::new(Map::new(find("TALLIES")?)?, Map::new(find("SPARE_TALLIES")?)?),
            totals: Map::new(find("TOTALS")?)?,
            proofs: Map::new(find("PROOFS")?)?,
        })
    }

    pub fn generation(&self) -> io::Result<u32> {
        Ok(self.control.get(&control::GENERATION)?.unwrap_or_default())
    }

    /// Raises the generation, which makes the backstop judge every flow again.
    /// One step also switches sides; two steps do not.
    pub fn advance(&self, steps: u32) -> io::Result<()> {
        // A new socket's marks are zero, so generation zero would pass it unjudged.
        let next = match self.generation()?.wrapping_add(steps) {
            0 => 2,
            next => next,
        };
        self.control.set(&control::GENERATION, &next)
    }
}
