//! The records that wait for the log. Only one thread calls the log, so it may block.
//!
//! A request is served only once its record has room here, so nothing passes unrecorded. Each tenant
//! has room of its own, and so do the callers that have no token.

use std::io;
use std::num::NonZeroU32;
use std::sync::mpsc::{self, RecvTimeoutError, Sender, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use governor::DefaultDirectRateLimiter;
use records::{BrokerEvent, BrokerReport};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::lock;
use crate::quota::rate_limiter;
use crate::refusal::{Refusal, unreachable};

/// How many of a tenant's records may wait for the log, beside those of its open requests.
const WAITING_RECORDS: usize = 1024;
/// How many requests that are over a tenant's rate, or have no valid token, get a record each. The
/// rest are only counted, or a flood would rotate everyone's records out of the log.
const RECORDED_REFUSALS_A_SECOND: NonZeroU32 = NonZeroU32::new(100).expect("not zero");
const SUMMARY_INTERVAL: Duration = Duration::from_secs(1);
/// A record passes through seven threads on its way to the log, and waking each costs more than the record
/// does. So the first after a lull goes at once, and those that follow it are gathered for this long.
const GATHERING: Duration = Duration::from_millis(25);
/// A record that a tripwire or a person may be waiting for cuts that down to this. So does the end.
const SHORTEST_GATHERING: Duration = Duration::from_millis(2);
const MAX_BATCH: usize = 256;

type Waiting = (BrokerReport, Option<OwnedSemaphorePermit>);
/// The latest refusal that was only counted, and the count.
type Counted = Arc<Mutex<Option<(BrokerReport, u64)>>>;

#[derive(Clone)]
pub struct Queue {
    records: Sender<Waiting>,
    hurry: SyncSender<()>,
}

/// Hands out the backlogs, which a thread empties.
pub struct Writer {
    sender: Queue,
    counted: Arc<Mutex<Vec<Counted>>>,
}

/// One tenant's share of the log's queue.
pub struct Backlog {
    sender: Queue,
    room: Arc<Semaphore>,
    refusals: DefaultDirectRateLimiter,
    counted: Counted,
}

/// Where one record will go.
pub enum Slot {
    Recorded(Queue, OwnedSemaphorePermit),
    Counted(Counted),
}

/// For the one `tunnel_opened` record that may go before a slot's own. It shares that slot's room, which
/// is freed only after both, so it never waits and the queue stays bounded.
pub struct Announcer(Queue);

impl Queue {
    fn send(&self, report: BrokerReport, room: Option<OwnedSemaphorePermit>) {
        let is_urgent = report.is_denial()
            || match &report.event {
                BrokerEvent::Request(decision) => !decision.misplaced_secrets.is_empty(),
                BrokerEvent::Lookup(lookup) => !lookup.misplaced_secrets.is_empty(),
                BrokerEvent::Asked(..) => true,
                BrokerEvent::TunnelOpened(_) | BrokerEvent::Lost(_) => false,
            };
        // The thread outlasts every sender.
        drop(self.records.send((report, room)));
        if is_urgent {
            let _ = self.hurry.try_send(());
        }
    }
}

impl Writer {
    /// The thread drops `log` after the last record, once this and every backlog and slot has gone.
    pub fn start(log: impl Fn(BrokerReport) + Send + 'static) -> io::Result<Self> {
        Self::with_batches(move |reports| reports.into_iter().for_each(&log))
    }

    pub fn with_batches(log: impl Fn(Vec<BrokerReport>) + Send + 'static) -> io::Result<Self> {
        let (sender, records) = mpsc::channel::<Waiting>();
        let (hurry, hurried) = mpsc::sync_channel(1);
        let writer = Self { sender: Queue { records: sender, hurry }, counted: Arc::default() };
        let counted = Arc::clone(&writer.counted);
        let write = move || {
            let mut summarized = Instant::now();
            loop {
                match records.recv_timeout(SUMMARY_INTERVAL) {
                    Ok(first) => {
                        let waiting = [first].into_iter().chain(records.try_iter());
                        let (reports, room): (Vec<_>, Vec<_>) = waiting.take(MAX_BATCH).unzip();
                        let is_behind = reports.len() == MAX_BATCH;
                        log(reports);
                        drop(room);
                        if !is_behind {
                            thread::sleep(SHORTEST_GATHERING);
                            let _ = hurried.recv_timeout(GATHERING - SHORTEST_GATHERING);
                        }
                    }
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return summarize(&counted, &log),
                }
                if summarized.elapsed() >= SUMMARY_INTERVAL {
                    summarize(&counted, &log);
                    summarized = Instant::now();
                }
            }
        };
        thread::Builder::new().name("records".into()).spawn(write).map(|_| writer)
    }

    pub fn backlog(&self, open_requests: usize) -> Backlog {
        let counted = Counted::default();
        lock(&self.counted).push(Arc::clone(&counted));
        Backlog {
            sender: self.sender.clone(),
            room: Semaphore::new(open_requests + WAITING_RECORDS).into(),
            refusals: rate_limiter(RECORDED_REFUSALS_A_SECOND),
            counted,
        }
    }
}

fn summarize(all: &Mutex<Vec<Counted>>, log: &impl Fn(Vec<BrokerReport>)) {
    let mut summaries = Vec::new();
    lock(all).retain(|counted| {
        let is_in_use = Arc::strong_count(counted) > 1;
        summaries.extend(lock(counted).take());
        is_in_use
    });
    for (mut latest, count) in summaries {
        let (message, what) = match &mut latest.event {
            BrokerEvent::Request(decision) => (&mut decision.message, "requests"),
            BrokerEvent::Lookup(lookup) => (&mut lookup.message, "requests and look-ups"),
            BrokerEvent::TunnelOpened(_) | BrokerEvent::Lost(_) | BrokerEvent::Asked(..) => {
                continue;
            }
        };
        *message =
            Some(format!("{count} {what} were refused like this one, and share this record"));
        log(vec![latest]);
    }
}

impl Backlog {
    /// Waits for as long as the log is stuck.
    pub async fn reserve(&self) -> Result<Slot, Refusal> {
        let room = Arc::clone(&self.room).acquire_owned().await.map_err(unreachable)?;
        Ok(Slot::Recorded(self.sender.clone(), room))
    }

    /// For a request that is refused for its rate or its token. It never waits.
    pub fn reserve_for_refusal(&self) -> Slot {
        match Arc::clone(&self.room).try_acquire_owned() {
            Ok(room) if self.refusals.check().is_ok() => Slot::Recorded(self.sender.clone(), room),
            _ => Slot::Counted(Arc::clone(&self.counted)),
        }
    }
}

impl Announcer {
    pub fn send(self, report: BrokerReport) {
        self.0.send(report, None);
    }
}

impl Slot {
    pub fn announcer(&self) -> Option<Announcer> {
        let Self::Recorded(sender, _) = self else { return None };
        Some(Announcer(sender.clone()))
    }

    pub fn fill(self, report: BrokerReport) {
        match self {
            Self::Recorded(sender, room) => sender.send(report, Some(room)),
            Self::Counted(counted) => {
                let mut counted = lock(&counted);
                let earlier = counted.take().map_or(0, |(_, count)| count);
                *counted = Some((report, earlier + 1));
            }
        }
    }
}
