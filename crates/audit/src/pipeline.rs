//! Moves decisions from the kernel to the sinks' queues. Nothing here waits for a sink.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use enforcer_common::event::Capture;
use linux::instances::Instances;
use loader::{Captures, Dropped, Events};
use records::{Body, Entry, Loss};
use tracing::warn;

use crate::brokered::{self, Reported};
use crate::budget::Budgets;
use crate::clock::Clock;
use crate::deduplicator::Deduplicator;
use crate::dns::Finding;
use crate::enricher::Enricher;
use crate::lookups::{DnsTotals, Lookups};
use crate::names::{Names, Source};
use crate::protocol::{Controller, Question};
use crate::queue::Queued;
use crate::sink_worker::{Gauges, SinkHandle};

/// How often to call [`Pipeline::tick`]. The kernel does not wake the reader.
pub const TICK: Duration = Duration::from_millis(10);
/// How often repeats and losses are written.
const SETTLE: Duration = Duration::from_secs(1);
const ALARMS_A_SECOND: u32 = 500;
const BATCH: usize = 4096;
/// More than a ring buffer holds, so a tick empties it, and a flood cannot make one endless.
const MAX_BATCHES: usize = 16;

pub struct Pipeline {
    controller: Arc<Controller>,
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
    pub fn new(
        controller: Arc<Controller>,
        (events, captures): (Events, Captures),
        instances: Instances,
        sinks: Vec<SinkHandle>,
        budget: u32,
    ) -> Self {
        Self {
            sinks,
            events,
            enricher: Enricher::new(Names::new(Arc::clone(&controller), instances)),
            deduplicator: Deduplicator::default(),
            budgets: Budgets::new(budget),
            alarms: Budgets::new(ALARMS_A_SECOND),
            lookups: Lookups::new(Arc::clone(&controller), captures),
            dns_totals: Arc::default(),
            settled: Instant::now(),
            controller,
        }
    }

    pub fn gauges(&self) -> Vec<Arc<Gauges>> {
        self.sinks.iter().map(|sink| Arc::clone(&sink.gauges)).collect()
    }

    pub fn dns_totals(&self) -> Arc<DnsTotals> {
        Arc::clone(&self.dns_totals)
    }

    pub fn tick(&mut self) {
        self.lookups.forget_host_addresses();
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
                    if capture.recorded == Capture::RECORDED
                        && self.budgets.admit(capture.into(), capture.time, (0, 1))
                    {
                        entries.push(self.enricher.lookup(lookup, Clock::now()));
                    }
                }
                // What a broker lets through, its rules expect. It reports what it withholds.
                Finding::Alarm(alarm) if alarm.answer.recorded == Capture::BROKERED => {}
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

    /// The records for one report of a profile's broker.
    pub fn broker_report(&mut self, profile: &str, json: &str) -> Vec<Entry> {
        let understood = brokered::understand(
            (profile, json),
            &mut self.enricher,
            &mut self.dns_totals.lock().brokers,
        );
        let Some(Reported { entry, source, resolved }) = understood else {
            warn!("the broker of the profile {profile} sent a record that cannot be believed");
            return vec![Entry::lost(Loss::Sink, (0, 1), None)];
        };
        // A request has passed the broker's own limit, and always gets its record.
        let is_admitted = |entry: &Entry| match (&entry.body, source) {
            (Body::Dns(_), Some(source)) => {
                self.budgets.admit(source, Clock::now().since_boot(), (0, 1))
            }
            _ => true,
        };
        let mut entries = Vec::from_iter(entry.into_iter().filter(is_admitted));
        let findings = resolved.map(|resolved| self.lookups.hear(resolved)).unwrap_or_default();
        self.describe(findings, &mut entries);
        entries
    }

    pub fn send(&self, records: Vec<impl Into<Queued>>) {
        let records: Vec<_> = records.into_iter().map(|record| Arc::new(record.into())).collect();
        if !records.is_empty() {
            self.sinks.iter().for_each(|sink| sink.push(&records));
        }
    }

    /// `now` decides which DNS queries and alarms have waited long enough.
    fn settle(&mut self, now: u64) {
        self.settled = Instant::now();
        let clock = Clock::now();
        let mut entries = Vec::new();
        let findings = self.lookups.auditor.expire(now);
        self.describe(findings, &mut entries);
        let live = LazyCell::new(|| self.controller.ask::<HashSet<u64>>(&Question::Workloads));
        self.lookups.auditor.retain(|id| live.as_ref().map_or(true, |live| live.contains(&id)));
        for (event, naming, count) in self.deduplicator.flush() {
            self.budgets.charge(event.workload);
            entries.push(self.enricher.connection(&event, naming, count, clock));
        }
        for budgets in [&mut self.budgets, &mut self.alarms] {
            for (source, refused) in budgets.settle(clock.since_boot()) {
                entries.push(self.enricher.lost(Loss::Budget, refused, source));
            }
        }
        let drops = self.controller.ask(&Question::TakeDrops).unwrap_or_else(|error| {
            warn!("cannot read how many events the kernel dropped: {error}");
            Vec::new()
        });
        for Dropped { anchor, workload, revision, events, captures } in drops {
            let source = Source { anchor, workload, cgroup: workload, revision };
            self.dns_totals.lock().dropped += captures;
            entries.push(self.enricher.lost(Loss::BufferFull, (events, captures), source));
        }
        self.enricher.tidy();
        self.send(entries);
    }

    /// Delivers all that is waiting, however long that takes. False if a sink failed.
    pub fn finish(mut self) -> bool {
        self.tick();
        self.settle(u64::MAX);
        self.sinks.iter().for_each(SinkHandle::close);
        self.sinks.into_iter().map(SinkHandle::join).filter(|delivered| !delivered).count() == 0
    }
}
