//! Reads decisions and DNS packets from the pinned ring buffers. There must be one reader at a time.

use anyhow::{Context, Result};
use aya::maps::{Map, MapData, RingBuf};
use enforcer_common::event::{Capture, Event};

use super::{Store, debug};

pub struct Events {
    ring: RingBuf<MapData>,
    debug: Option<debug::Logger>,
}

pub struct Captures(RingBuf<MapData>);

fn open(store: &Store, name: &str) -> Result<RingBuf<MapData>> {
    let open = || RingBuf::try_from(Map::RingBuf(MapData::from_pin(store.map_path(name))?));
    open().with_context(|| format!("cannot open the ring buffer {name}"))
}

impl Captures {
    pub fn open(store: &Store) -> Result<Self> {
        open(store, "CAPTURES").map(Self)
    }

    /// The next DNS packet that is waiting.
    pub fn next(&mut self) -> Option<(Capture, Vec<u8>)> {
        let entry = self.0.next()?;
        let (header, packet) = entry.split_at_checked(size_of::<Capture>())?;
        let header: Capture = bytemuck::pod_read_unaligned(header);
        Some((header, packet.get(..header.length as usize)?.to_vec()))
    }
}

impl Events {
    pub fn open(store: &Store) -> Result<Self> {
        Ok(Self { ring: open(store, "EVENTS")?, debug: debug::logger(store)? })
    }

    /// Takes what is waiting, up to a limit so that a flood cannot hold the caller for ever.
    pub fn take(&mut self, limit: usize) -> Vec<Event> {
        if let Some(logger) = &mut self.debug {
            logger.flush();
        }
        let next = || self.ring.next().map(|bytes| bytemuck::pod_read_unaligned(&bytes));
        std::iter::from_fn(next).take(limit).collect()
    }
}
