//! The audit's accounts, pinned so that a killed reader's successor knows what went missing.
//!
//! Every decision that should have a record is either an entry of the ring buffer or one of a
//! workload's drops. [`SinkCursors::taken`] counts those that readers have taken on, and an [`SinkCursor`]
//! counts those that a sink has written or declared lost. At start-up the difference is the loss.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use enforcer_common::event::Event;
use serde::{Deserialize, Serialize};

use crate::lock::Lock;
use crate::map::{LockedPins, ReadWrite};
use crate::metadata::{Entry, EntryType, Metadata, Reported};
use crate::ring;
use crate::store::Store;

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

impl Entry for SinkCursor {
    const TYPE: EntryType = EntryType::SinkCursor;
}

impl Entry for Drops {
    const TYPE: EntryType = EntryType::Drops;
}

/// Events and DNS packets of one workload that found no room.
pub struct Dropped {
    pub anchor: u64,
    pub workload: u64,
    pub events: u64,
    pub captures: u64,
}

/// Holds the audit lock, and writes the audit's entries of the metadata map.
pub struct SinkCursors {
    store: Arc<Store>,
    metadata: Metadata<ReadWrite>,
    _lock: Lock,
}

impl SinkCursors {
    pub fn open(store: &Arc<Store>) -> anyhow::Result<Self> {
        let lock = store.dir().lock("audit")?;
        let metadata = Metadata::open(&LockedPins::new(&store.dir().maps(), &lock))?;
        Ok(Self { store: Arc::clone(store), metadata, _lock: lock })
    }

    pub fn taken(&self) -> io::Result<u64> {
        let drops: Drops = self.metadata.get(0)?.unwrap_or_default();
        if let Some((workload, reported)) = drops.latest
            && self
                .store
                .counters()
                .of_workload(workload)?
                .is_some_and(|counters| counters.dropped >= reported.0)
        {
            self.metadata.put(workload, &reported)?;
        }
        Ok(ring::positions(&self.store.map_path("EVENTS"))?.read / Event::RING_BYTES + drops.total)
    }

    /// Takes on the drops that no reader has taken on yet.
    pub fn take_drops(&self, mut each: impl FnMut(Dropped)) -> io::Result<()> {
        for (workload, counters) in self.store.counters().workloads()? {
            let all = Reported::all_of(&counters);
            if all == Reported::default() {
                continue;
            }
            let reported: Reported = self.metadata.get(workload)?.unwrap_or_default();
            // The sweep removes counters before their entry, so with no counters the entry may have gone too.
            if all == reported || !self.store.counters().has_workload(workload) {
                continue;
            }
            let (events, captures) =
                (all.0.saturating_sub(reported.0), all.1.saturating_sub(reported.1));
            let total = self.metadata.get::<Drops>(0)?.unwrap_or_default().total + events;
            self.metadata.put(0, &Drops { total, latest: Some((workload, all)) })?;
            each(Dropped { anchor: counters.anchor, workload, events, captures });
            self.metadata.put(workload, &all)?;
        }
        Ok(())
    }

    pub fn account(&self, sink: u64) -> io::Result<Option<SinkCursor>> {
        self.metadata.get(sink)
    }

    pub fn set_account(&self, sink: u64, account: &SinkCursor) -> io::Result<()> {
        self.metadata.put(sink, account)
    }

    /// A sink that is no longer used owes nothing for the time until it is used again.
    pub fn close_accounts_but(&self, sinks: &BTreeSet<u64>) -> io::Result<()> {
        self.metadata.remove::<SinkCursor>(&(&self.metadata.ids::<SinkCursor>()? - sinks))
    }
}
