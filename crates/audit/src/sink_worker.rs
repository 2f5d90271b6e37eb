//! One sink with its queue, its thread and its account. It numbers the records that it delivers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::queue::Queue;
use super::sink::{Refused, Sink, SinkKind};
use loader::{SinkCursor, SinkCursors};
use records::{Body, Entry, Loss, Record};
use tracing::{info, warn};

const MAX_BATCH: usize = 1024;
const FIRST_RETRY: Duration = Duration::from_millis(50);
/// Within the 30 seconds that Kubernetes gives a pod to stop.
const LONGEST_FINISH: Duration = Duration::from_secs(20);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

/// How a sink is doing, for the metrics.
#[derive(Debug)]
pub struct Gauges {
    pub kind: SinkKind,
    pub failing: AtomicBool,
    pub written: AtomicU64,
    /// The decisions and other records in its `lost` records.
    pub lost: AtomicU64,
}

pub struct SinkHandle {
    pub queue: Arc<Queue>,
    pub gauges: Arc<Gauges>,
    thread: JoinHandle<bool>,
}

struct SinkWorker {
    sink: Box<dyn Sink>,
    queue: Arc<Queue>,
    gauges: Arc<Gauges>,
    store: Arc<SinkCursors>,
    account: SinkCursor,
    host: String,
    /// The pause after the next failure. It outlasts a batch, since a refusal leads to another.
    retry: Duration,
}

impl SinkHandle {
    /// `taken` is how many decisions earlier readers took from the kernel.
    pub fn start(mut sink: Box<dyn Sink>, store: &Arc<SinkCursors>, taken: u64) -> Result<Self> {
        let kind = sink.kind();
        let pinned = store.account(kind as u64)?;
        let mut account = pinned.unwrap_or(SinkCursor { seq: 0, decisions: taken });
        if let Some(found) = sink.written_after(account.seq) {
            account.seq = account.seq.max(found.seq);
            // With no account, the log is from before a reboot or a detach, and only its numbers carry on.
            account.decisions += if pinned.is_some() { found.decisions } else { 0 };
        }
        account.decisions = account.decisions.min(taken);
        store.set_account(kind as u64, &account)?;

        let queue = Arc::new(Queue::default());
        if taken > account.decisions {
            queue.push(&[Arc::new(Entry::lost(
                Loss::Restart,
                (taken - account.decisions, 0),
                None,
            ))]);
        }
        let (failing, written, lost) = Default::default();
        let gauges = Arc::new(Gauges { kind, failing, written, lost });
        let worker = SinkWorker {
            sink,
            queue: Arc::clone(&queue),
            gauges: Arc::clone(&gauges),
            store: Arc::clone(store),
            account,
            host: nix::unistd::gethostname()?.to_string_lossy().into_owned(),
            retry: FIRST_RETRY,
        };
        let thread = thread::Builder::new().name(kind.name().into()).spawn(|| worker.run())?;
        Ok(Self { queue, gauges, thread })
    }

    /// Waits for a closed queue to be delivered. False if some of it was not.
    ///
    /// With a `patience`, it gives up on a sink that has taken nothing for that long since `closed`,
    /// and on any after [`LONGEST_FINISH`].
    pub fn join(self, closed: Instant, patience: Option<Duration>) -> bool {
        let (mut written, mut progressed) = (self.gauges.written.load(Relaxed), closed);
        while let Some(patience) = patience
            && !self.thread.is_finished()
        {
            let now = self.gauges.written.load(Relaxed);
            if std::mem::replace(&mut written, now) != now {
                progressed = Instant::now();
            }
            if progressed.elapsed() > patience || closed.elapsed() > LONGEST_FINISH {
                return false;
            }
            thread::sleep(Duration::from_millis(1));
        }
        self.thread.join().unwrap_or(false)
    }
}

impl SinkWorker {
    fn run(mut self) -> bool {
        while let Some(mut waiting) = self.queue.take() {
            if waiting.missed != (0, 0) {
                waiting.entries.push(Arc::new(Entry::lost(Loss::Sink, waiting.missed, None)));
            }
            if !self.deliver(&waiting.entries) {
                return false;
            }
        }
        self.sink.close();
        true
    }

    /// Retries for as long as the queue is open.
    fn deliver(&mut self, mut entries: &[Arc<Entry>]) -> bool {
        let name = self.gauges.kind.name();
        while !entries.is_empty() {
            let numbered = entries.iter().zip(self.account.seq + 1..).take(MAX_BATCH);
            let records: Vec<_> = numbered
                .map(|(entry, seq)| Record {
                    time: entry.time,
                    seq,
                    host: &self.host,
                    body: &entry.body,
                })
                .collect();
            match self.sink.write(&records) {
                Ok(count) => {
                    let written;
                    (written, entries) = entries.split_at(count);
                    self.settle(written);
                    self.retry = FIRST_RETRY;
                    if self.gauges.failing.swap(false, Relaxed) {
                        info!("the {name} sink works again");
                    }
                }
                Err(error) => {
                    if !self.gauges.failing.swap(true, Relaxed) {
                        warn!("cannot write to the {name} sink: {error:#}");
                    }
                    if let Some(&Refused { offered, rejected, .. }) = error.downcast_ref() {
                        let batch;
                        (batch, entries) = entries.split_at(offered);
                        self.write_off(batch, rejected);
                        if rejected < offered {
                            continue;
                        }
                    }
                    // Once it is closed, a sink that has just failed gets one more try.
                    if !self.queue.pause(self.retry) && self.retry == Duration::ZERO {
                        return false;
                    }
                    self.retry = match self.queue.pause(Duration::ZERO) {
                        true => (2 * self.retry).min(LONGEST_RETRY),
                        false => Duration::ZERO,
                    };
                }
            }
        }
        true
    }

    /// Passes over a batch of which the sink refused some, and queues a `lost` record for those. If
    /// only a part was refused, the heaviest are assumed, so that a loss is never understated.
    fn write_off(&mut self, batch: &[Arc<Entry>], rejected: usize) {
        let split = |weigh: fn(&Body) -> u64| -> (u64, u64) {
            let mut weights: Vec<_> = batch.iter().map(|it| weigh(&it.body)).collect();
            weights.sort_unstable();
            let (kept, lost) = weights.split_at(batch.len() - rejected);
            (kept.iter().sum(), lost.iter().sum())
        };
        let (kept, lost) = split(Body::decisions);
        let weight = (lost, split(Body::other_records).1);
        self.queue.push(&[Arc::new(Entry::lost(Loss::Sink, weight, None))]);
        self.account.seq += batch.len() as u64;
        self.account.decisions += kept;
        self.gauges.written.fetch_add((batch.len() - rejected) as u64, Relaxed);
        self.gauges.lost.fetch_add(split(Body::lost).0, Relaxed);
        self.store_account();
    }

    fn settle(&mut self, written: &[Arc<Entry>]) {
        self.account.seq += written.len() as u64;
        self.account.decisions += written.iter().map(|it| it.body.decisions()).sum::<u64>();
        self.gauges.written.fetch_add(written.len() as u64, Relaxed);
        self.gauges.lost.fetch_add(written.iter().map(|it| it.body.lost()).sum(), Relaxed);
        self.store_account();
    }

    fn store_account(&self) {
        // The next write stores it again, and a stale account only overstates a loss.
        let _ = self.store.set_account(self.gauges.kind as u64, &self.account);
    }
}
