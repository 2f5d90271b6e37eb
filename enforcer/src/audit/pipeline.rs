//! Moves decisions from the kernel to the sinks' queues. Nothing here waits for a sink.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::budget::Budgets;
use super::clock::Clock;
use super::fold::Folder;
use super::names::Source;
use super::outlet::{Gauges, Outlet};
use super::record::{Entry, Loss};
use super::scribe::Scribe;
use super::sink::Sink;
use crate::cgroup::Root;
use crate::kernel::{Dropped, Events, Store};
use crate::text::say;

/// How often to call [`Pipeline::tick`]. The kernel does not wake the reader.
pub const TICK: Duration = Duration::from_millis(10);
/// How often repeats and losses are written.
const SETTLE: Duration = Duration::from_secs(1);
const BATCH: usize = 4096;
/// More than a ring buffer holds, so a tick empties it, and a flood cannot make one endless.
const MAX_BATCHES: usize = 16;

pub struct Pipeline {
    store: Arc<Store>,
    events: Events,
    scribe: Scribe,
    folder: Folder,
    budgets: Budgets,
    outlets: Vec<Outlet>,
    settled: Instant,
}

impl Pipeline {
    /// `budget` is in records a second for each workload, and zero lifts it.
    pub fn start(
        store: Arc<Store>,
        root: Root,
        sinks: Vec<Box<dyn Sink>>,
        budget: u32,
    ) -> Result<Self> {
        let taken = store.taken().context("cannot read the audit's accounts")?;
        store.close_accounts_but(&sinks.iter().map(|sink| sink.kind() as u64).collect())?;
        let start = |sink| Outlet::start(sink, &store, taken);
        Ok(Self {
            outlets: sinks.into_iter().map(start).collect::<Result<_>>()?,
            events: Events::open(&store)?,
            scribe: Scribe::new(Arc::clone(&store), root)?,
            folder: Folder::default(),
            budgets: Budgets::new(budget),
            settled: Instant::now(),
            store,
        })
    }

    pub fn gauges(&self) -> Vec<Arc<Gauges>> {
        self.outlets.iter().map(|outlet| Arc::clone(&outlet.gauges)).collect()
    }

    pub fn tick(&mut self) {
        for _ in 0..MAX_BATCHES {
            let events = self.events.take(BATCH);
            let clock = Clock::now();
            let mut entries = Vec::new();
            for event in &events {
                if !self.folder.absorb(event)
                    && self.budgets.admit(event.into(), event.time, (1, 0))
                {
                    self.folder.expect_repeats(event);
                    entries.push(self.scribe.connection(event, 1, clock));
                }
            }
            self.send(entries);
            if events.len() < BATCH {
                break;
            }
        }
        if self.settled.elapsed() >= SETTLE {
            self.settle();
        }
    }

    pub fn send(&self, entries: Vec<Entry>) {
        let entries: Vec<_> = entries.into_iter().map(Arc::new).collect();
        if !entries.is_empty() {
            self.outlets.iter().for_each(|outlet| outlet.queue.push(&entries));
        }
    }

    fn settle(&mut self) {
        self.settled = Instant::now();
        let clock = Clock::now();
        let mut entries = Vec::new();
        for (event, count) in self.folder.flush() {
            self.budgets.charge(event.workload);
            entries.push(self.scribe.connection(&event, count, clock));
        }
        for (source, refused) in self.budgets.settle(clock.since_boot()) {
            entries.push(self.scribe.lost(Loss::Budget, refused, source));
        }
        let taken = self.store.take_drops(|Dropped { anchor, workload, count }| {
            let revision = self.store.revision_of(anchor);
            let source = Source { anchor, workload, cgroup: workload, revision };
            entries.push(self.scribe.lost(Loss::BufferFull, (count, 0), source));
        });
        if let Err(error) = taken {
            say!("warning: cannot read how many events the kernel dropped: {error}");
        }
        self.send(entries);
    }

    /// Delivers all that is waiting, within `patience` if given. False if a sink could not.
    pub fn finish(mut self, patience: Option<Duration>) -> bool {
        self.tick();
        self.settle();
        self.outlets.iter().for_each(|outlet| outlet.queue.close());
        let deadline = patience.map(|patience| Instant::now() + patience);
        let delivered: Vec<_> =
            self.outlets.into_iter().map(|outlet| outlet.join(deadline)).collect();
        !delivered.contains(&false)
    }
}
