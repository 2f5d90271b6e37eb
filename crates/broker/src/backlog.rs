//! The records that wait for the log. Only one thread calls the log, so it may block.
//!
//! A request is served only once its record has room here, so nothing passes unrecorded. Each tenant
//! has room of its own, and so do the callers that have no token.

use std::io;
use std::num::NonZeroU32;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use governor::DefaultDirectRateLimiter;
use records::Decision;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::quota::rate_limiter;
use crate::refusal::{Refusal, unreachable};

/// How many of a tenant's records may wait for the log, beside those of its open requests.
const WAITING_RECORDS: usize = 1024;
/// How many requests that are over a tenant's rate, or have no valid token, get a record each. The
/// rest are only counted, or a flood would rotate everyone's records out of the log.
const RECORDED_REFUSALS_A_SECOND: NonZeroU32 = NonZeroU32::new(100).expect("not zero");
const SUMMARY_INTERVAL: Duration = Duration::from_secs(1);

type Waiting = (Decision, OwnedSemaphorePermit);
/// The latest refusal that was only counted, and the count.
type Counted = Arc<Mutex<Option<(Decision, u64)>>>;

/// Hands out the backlogs, and then becomes the thread that empties them.
pub struct Writer {
    sender: Sender<Waiting>,
    records: Receiver<Waiting>,
    counted: Vec<Counted>,
}

/// One tenant's share of the log's queue.
pub struct Backlog {
    sender: Sender<Waiting>,
    room: Arc<Semaphore>,
    refusals: DefaultDirectRateLimiter,
    counted: Counted,
}

/// Where one record will go.
pub enum Slot {
    Recorded(Sender<Waiting>, OwnedSemaphorePermit),
    Counted(Counted),
}

fn lock(counted: &Counted) -> MutexGuard<'_, Option<(Decision, u64)>> {
    counted.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Writer {
    pub fn new() -> Self {
        let (sender, records) = mpsc::channel();
        Self { sender, records, counted: Vec::new() }
    }

    pub fn backlog(&mut self, open_requests: usize) -> Backlog {
        let counted = Counted::default();
        self.counted.push(Arc::clone(&counted));
        Backlog {
            sender: self.sender.clone(),
            room: Semaphore::new(open_requests + WAITING_RECORDS).into(),
            refusals: rate_limiter(RECORDED_REFUSALS_A_SECOND),
            counted,
        }
    }

    /// The thread drops `log` after the last record, once every backlog and slot has gone.
    pub fn start(self, log: impl Fn(Decision) + Send + 'static) -> io::Result<()> {
        let Self { records, counted, .. } = self;
        let write = move || {
            let mut summarized = Instant::now();
            loop {
                match records.recv_timeout(SUMMARY_INTERVAL) {
                    Ok((decision, _room)) => log(decision),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return summarize(&counted, &log),
                }
                if summarized.elapsed() >= SUMMARY_INTERVAL {
                    summarize(&counted, &log);
                    summarized = Instant::now();
                }
            }
        };
        thread::Builder::new().name("records".into()).spawn(write).map(drop)
    }
}

fn summarize(counted: &[Counted], log: &impl Fn(Decision)) {
    for (latest, count) in counted.iter().filter_map(|counted| lock(counted).take()) {
        let message = format!("{count} requests were refused like this one, and share this record");
        log(Decision { message: Some(message), ..latest });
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

impl Slot {
    pub fn fill(self, decision: Decision) {
        match self {
            // The thread outlasts every sender.
            Self::Recorded(sender, room) => drop(sender.send((decision, room))),
            Self::Counted(counted) => {
                let mut counted = lock(&counted);
                let earlier = counted.take().map_or(0, |(_, count)| count);
                *counted = Some((decision, earlier + 1));
            }
        }
    }
}
