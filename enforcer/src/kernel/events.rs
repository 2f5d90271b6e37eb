//! Reads decisions from the pinned ring buffer. There must be one reader at a time.

use anyhow::{Context, Result};
use aya::maps::{Map, MapData, RingBuf};
use enforcer_common::event::Event;

use super::{Store, debug};

pub struct Events {
    ring: RingBuf<MapData>,
    debug: Option<debug::Logger>,
}

impl Events {
    pub fn open(store: &Store) -> Result<Self> {
        let open = || RingBuf::try_from(Map::RingBuf(MapData::from_pin(store.map_path("EVENTS"))?));
        Ok(Self {
            ring: open().context("cannot open the ring buffer")?,
            debug: debug::logger(store)?,
        })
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
