//! How far each sink has got, pinned so that a killed audit's successor knows what went missing.
//!
//! Every decision that should have a record is either an entry of the ring buffer or one of a
//! workload's drops. [`SinkCursors::taken`] counts those that audits have read, and a [`SinkCursor`]
//! counts those that one sink has written or declared lost. At a start, the difference is the loss.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use enforcer_common::event::Event;
use serde::{Deserialize, Serialize};

use super::notes::{Kind, Note, Reported};
use super::{Lock, StateDir, Store, ring, sys};

/// What one sink has delivered.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct SinkCursor {
    /// The number of its last record.
    pub seq: u64,
    pub decisions: u64,
}

#[derive(Default, Deserialize, Serialize)]
struct Drops {
    total: u64,
    /// The workload and count that `total` last took in, for a writer that died before noting them.
    latest: Option<(u64, Reported)>,
}

impl Note for SinkCursor {
    const KIND: Kind = Kind::Account;
}

impl Note for Drops {
    const KIND: Kind = Kind::Drops;
}

/// Events and DNS packets of one workload that found no room.
#[derive(Deserialize, Serialize)]
pub struct Dropped {
    pub anchor: u64,
    pub workload: u64,
    /// The revision that the anchor is on now.
    pub revision: u64,
    pub events: u64,
    pub captures: u64,
}

/// The right to read the ring buffers, and to write how far that has got. It holds the audit's lock.
pub struct SinkCursors {
    store: Store,
    events: OwnedFd,
    captures: OwnedFd,
    lock: Lock,
}

impl SinkCursors {
    /// Waits for the lock, which a killed controller's audit holds until it has died too.
    pub fn open(dir: &StateDir) -> Result<Self> {
        let lock = dir.lock("audit")?;
        let store = Store::open(dir)?.context("the pins have been removed")?;
        let ring = |name| sys::get(&store.map_path(name)).context("cannot open a ring buffer");
        Ok(Self { events: ring("EVENTS")?, captures: ring("CAPTURES")?, store, lock })
    }

    /// What an audit process is given: the lock, and the buffers of decisions and of DNS packets.
    pub fn descriptors(&self) -> [BorrowedFd<'_>; 3] {
        [self.lock.as_fd(), self.events.as_fd(), self.captures.as_fd()]
    }

    /// How many decisions have been read from the ring buffer, or reported as dropped.
    pub fn taken(&self) -> io::Result<u64> {
        let Store { notes, maps, .. } = &self.store;
        let drops: Drops = notes.get(0)?.unwrap_or_default();
        if let Some((workload, reported)) = drops.latest
            && maps.tallies.get(&workload)?.is_some_and(|counters| counters.dropped >= reported.0)
        {
            notes.put(workload, &reported)?;
        }
        Ok(ring::positions_of(self.events.as_fd())?.read / Event::RING_BYTES + drops.total)
    }

    /// Gives `each` the kernel's drop counts that have not yet been reported.
    pub fn take_drops(&self, mut each: impl FnMut(Dropped)) -> io::Result<()> {
        let (store, notes) = (&self.store, &self.store.notes);
        for (workload, counters) in store.tallies()? {
            let all = Reported::all_of(&counters);
            if all == Reported::default() {
                continue;
            }
            let reported: Reported = notes.get(workload)?.unwrap_or_default();
            // The sweep removes a workload's counters first, so without them `reported` may have gone too.
            if all == reported || !store.has_tally(workload) {
                continue;
            }
            let (events, captures) =
                (all.0.saturating_sub(reported.0), all.1.saturating_sub(reported.1));
            let total = notes.get::<Drops>(0)?.unwrap_or_default().total + events;
            notes.put(0, &Drops { total, latest: Some((workload, all)) })?;
            let (anchor, revision) = (counters.anchor, store.revision_of(counters.anchor));
            each(Dropped { anchor, workload, revision, events, captures });
            notes.put(workload, &all)?;
        }
        Ok(())
    }

    pub fn get(&self, sink: u64) -> io::Result<Option<SinkCursor>> {
        self.store.notes.get(sink)
    }

    pub fn set(&self, sink: u64, cursor: &SinkCursor) -> io::Result<()> {
        self.store.notes.put(sink, cursor)
    }

    /// Forgets the other sinks' cursors. A sink has lost nothing in the time that it was not used.
    pub fn keep_only(&self, sinks: &BTreeSet<u64>) -> io::Result<()> {
        let notes = &self.store.notes;
        notes.remove::<SinkCursor>(&(&notes.ids::<SinkCursor>()? - sinks))
    }
}
