//! The audit's accounts, pinned so that a killed reader's successor knows what went missing.
//!
//! Every decision that should have a record is either an entry of the ring buffer or one of a
//! workload's drops. [`Store::taken`] counts those that readers have taken on, and an [`SinkCursor`]
//! counts those that a sink has written or declared lost. At start-up the difference is the loss.

use std::collections::BTreeSet;
use std::io;

use enforcer_common::event::Event;
use serde::{Deserialize, Serialize};

use super::notes::{Kind, Note, Reported};
use super::{Store, ring};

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
pub struct Dropped {
    pub anchor: u64,
    pub workload: u64,
    pub events: u64,
    pub captures: u64,
}

impl Store {
    pub fn taken(&self) -> io::Result<u64> {
        let drops: Drops = self.notes.get(0)?.unwrap_or_default();
        if let Some((workload, reported)) = drops.latest
            && self.maps.tallies.get(&workload)?.is_some_and(|tally| tally.dropped >= reported.0)
        {
            self.notes.put(workload, &reported)?;
        }
        Ok(ring::positions(&self.map_path("EVENTS"))?.read / Event::RING_BYTES + drops.total)
    }

    /// Takes on the drops that no reader has taken on yet.
    pub fn take_drops(&self, mut each: impl FnMut(Dropped)) -> io::Result<()> {
        for (workload, tally) in self.tallies()? {
            let all = Reported::all_of(&tally);
            if all == Reported::default() {
                continue;
            }
            let reported: Reported = self.notes.get(workload)?.unwrap_or_default();
            // The sweep removes a tally before its note, so with no tally the note may have gone too.
            if all == reported || !self.has_tally(workload) {
                continue;
            }
            let (events, captures) =
                (all.0.saturating_sub(reported.0), all.1.saturating_sub(reported.1));
            let total = self.notes.get::<Drops>(0)?.unwrap_or_default().total + events;
            self.notes.put(0, &Drops { total, latest: Some((workload, all)) })?;
            each(Dropped { anchor: tally.anchor, workload, events, captures });
            self.notes.put(workload, &all)?;
        }
        Ok(())
    }

    pub fn account(&self, sink: u64) -> io::Result<Option<SinkCursor>> {
        self.notes.get(sink)
    }

    pub fn set_account(&self, sink: u64, account: &SinkCursor) -> io::Result<()> {
        self.notes.put(sink, account)
    }

    /// A sink that is no longer used owes nothing for the time until it is used again.
    pub fn close_accounts_but(&self, sinks: &BTreeSet<u64>) -> io::Result<()> {
        self.notes.remove::<SinkCursor>(&(&self.notes.ids::<SinkCursor>()? - sinks))
    }
}
