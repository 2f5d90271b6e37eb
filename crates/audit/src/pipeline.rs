//! Moves decisions from the kernel to the sinks' queues. Nothing here waits for a sink.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::budget::Budgets;
use super::clock::Clock;
use super::deduplicator::Deduplicator;
use super::enricher::Enricher;
use super::lookups::{DnsTotals, Lookups};
use super::names::Source;
use super::sink::Sink;
use super::sink_worker::{Gauges, SinkHandle};
use crate::dns::Finding;
use linux::cgroup::Root;
use loader::{Dropped, Events, SinkCursors, Store};
use records::{Entry, Loss};
use tracing::warn;

/// How often to call [`Pipeline::tick`]. The kernel does not wake the reader.
pub const TICK: Duration = Duration::from_millis(10);
/// How often repeats and losses are written.
const SETTLE: Duration = Duration::from_secs(1);
const ALARMS_A_SECOND: u32 = 500;
const BATCH: usize = 4096;
/// More than a ring buffer holds, so a tick empties it, and a flood cannot make one endless.
const MAX_BATCHES: usize = 16;

pub struct Pipeline {
    store: Arc<Store>,
    cursors: Arc<SinkCursors>,
    events: Events,
    enricher: Enricher,
    deduplicator: Deduplicator,
    budgets: Budgets,
    /// Alarms have a budget of their own, so that a flood of other records cannot hide one.
    alarms: Budgets,
    lookups: Lookups,
    dns_totals: Arc<DnsTotals>,
    sinks: Vec<SinkHandle>,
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
        let cursors = Arc::new(SinkCursors::open(&store)?);
        let taken = cursors.taken().context("cannot read the audit's accounts")?;
        cursors.close_accounts_but(&sinks.iter().map(|sink| sink.kind() as u64).collect())?;
        let start = |sink| SinkHandle::start(sink, &cursors, taken);
        Ok(Self {
            sinks: sinks.into_iter().map(start).collect::<Result<_>>()?,
            events: Events::open(&store)?,
            enricher: Enricher::new(Arc::clone(&store), root)?,
            deduplicator: Deduplicator::default(),
            budgets: Budgets::new(budget),
            alarms: Budgets::new(ALARMS_A_SECOND),
            lookups: Lookups::open(&store)?,
            dns_totals: Arc::default(),
            settled: Instant::now(),
            store,
            cursors,
        })
    }

    pub fn gauges(&self) -> Vec<Arc<Gauges>> {
        self.sinks.iter().map(|sink| Arc::clone(&sink.gauges)).collect()
    }

    pub fn dns_totals(&self) -> Arc<DnsTotals> {
        Arc::clone(&self.dns_totals)
    }

    pub fn tick(&mut self) {
        for _ in 0..MAX_BATCHES {
            let started = Clock::now().since_boot();
            let events = self.events.take(BATCH);
            let clock = Clock::now();
            let mut entries = Vec::new();
            for event in &events {
                let findings = self.lookups.catch_up(event.time);
                self.describe(findings, &mut entries);
                let naming = self.lookups.auditor.naming(event);
                if !self.deduplicator.absorb(event, naming.as_ref())
                    && self.budgets.admit(event.into(), event.time, (1, 0))
                {
                    self.deduplicator.expect_repeats(event, naming.as_ref());
                    entries.push(self.enricher.connection(event, naming, 1, clock));
                }
            }
            let emptied = events.len() < BATCH;
            if emptied {
                let findings = self.lookups.catch_up(started);
                self.describe(findings, &mut entries);
            }
            self.send(entries);
            if emptied {
                break;
            }
        }
        self.dns_totals.lock().counts = self.lookups.auditor.counts;
        if self.settled.elapsed() >= SETTLE {
            self.settle(Clock::now().since_boot());
        }
    }

    fn describe(&mut self, findings: Vec<Finding>, entries: &mut Vec<Entry>) {
        for finding in findings {
            match finding {
                Finding::Lookup(lookup) => {
                    let capture = &lookup.capture;
                    if capture.recorded != 0
                        && self.budgets.admit(capture.into(), capture.time, (0, 1))
                    {
                        entries.push(self.enricher.lookup(lookup, Clock::now()));
                    }
                }
                Finding::Alarm(alarm) => {
                    let series = (self.enricher.profile(alarm.answer.revision), alarm.kind);
                    *self.dns_totals.lock().rebindings.entry(series).or_default() += 1;
                    if self.alarms.admit((&alarm.answer).into(), alarm.answer.time, (0, 1)) {
                        entries.push(self.enricher.alarm(alarm, Clock::now()));
                    }
                }
            }
        }
    }

    pub fn send(&self, entries: Vec<Entry>) {
        let entries: Vec<_> = entries.into_iter().map(Arc::new).collect();
        if !entries.is_empty() {
            self.sinks.iter().for_each(|sink| sink.queue.push(&entries));
        }
    }

    /// `now` decides which DNS queries and alarms have waited long enough.
    fn settle(&mut self, now: u64) {
        self.settled = Instant::now();
        let clock = Clock::now();
        let mut entries = Vec::new();
        let findings = self.lookups.auditor.expire(now);
        self.describe(findings, &mut entries);
        self.lookups.auditor.retain(|workload| self.store.counters().has_workload(workload));
        for (event, naming, count) in self.deduplicator.flush() {
            self.budgets.charge(event.workload);
            entries.push(self.enricher.connection(&event, naming, count, clock));
        }
        for budgets in [&mut self.budgets, &mut self.alarms] {
            for (source, refused) in budgets.settle(clock.since_boot()) {
                entries.push(self.enricher.lost(Loss::Budget, refused, source));
            }
        }
        let taken = self.cursors.take_drops(|Dropped { anchor, workload, events, captures }| {
            let revision = self.store.policy_maps().revision_of(anchor);
            let source = Source { anchor, workload, cgroup: workload, revision };
            self.dns_totals.lock().dropped += captures;
            entries.push(self.enricher.lost(Loss::BufferFull, (events, captures), source));
        });
        if let Err(error) = taken {
            warn!("cannot read how many events the kernel dropped: {error}");
        }
        self.enricher.tidy();
        self.send(entries);
    }

    /// Delivers all that is waiting, unless a sink stalls for `patience`. False if a sink could not.
    pub fn finish(mut self, patience: Option<Duration>) -> bool {
        self.tick();
        self.settle(u64::MAX);
        self.sinks.iter().for_each(|sink| sink.queue.close());
        let closed = Instant::now();
        let delivered: Vec<_> =
            self.sinks.into_iter().map(|sink| sink.join(closed, patience)).collect();
        !delivered.contains(&false)
    }
}
