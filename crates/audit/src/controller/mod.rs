//! The controller's side of the audit, which is all of this crate that runs with privilege.
//!
//! Nothing here parses a workload's bytes, and nothing that the control loop calls ever waits.

mod answers;
mod journal_socket;
mod listener;
mod outbox;
mod supervisor;
mod tracker;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use linux::cgroup::Root;
use linux::worker::Worker;
use loader::Store;

use self::answers::Answers;
use self::journal_socket::JournalSocket;
pub use self::listener::Listener;
pub use self::outbox::Outbox;
pub use self::tracker::ProcessTracker;
use crate::activity::ActivityReader;
use crate::health::State;
use crate::protocol::{ChainMemory, SinkSetup};
use crate::sink::{Endpoint, Format, LogAccess, OpenLog, Signer, SinkKind};

const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub struct Settings {
    pub sinks: Vec<Destination>,
    pub format: Format,
    /// Signs the checkpoints of the logs among the sinks.
    pub signer: Signer,
    /// Records a second for each workload. Zero lifts the limit.
    pub budget: u32,
    pub metrics: Option<Metrics>,
    /// Without it, records have no `exe`, `args` or `parents`.
    pub processes: Option<Arc<ProcessTracker>>,
}

/// A sink, as the controller holds it.
pub enum Destination {
    Log(OpenLog),
    Terminal,
    Journald(JournalSocket),
    Otlp { flag: Option<String>, endpoint: Box<Endpoint> },
}

pub struct Metrics {
    pub listener: Listener,
    pub health: Box<dyn Fn() -> State + Send + Sync>,
}

impl Destination {
    pub fn journald() -> Result<Self> {
        JournalSocket::new().map(Self::Journald)
    }

    /// `None` if neither the flag nor the environment names a receiver.
    pub fn otlp(flag: Option<String>) -> Result<Option<Self>> {
        let endpoint = Endpoint::find(flag.as_deref(), |name| std::env::var(name).ok())?;
        Ok(endpoint.map(|endpoint| Self::Otlp { flag, endpoint: Box::new(endpoint) }))
    }

    pub fn kind(&self) -> SinkKind {
        match self {
            Self::Log(log) => SinkKind::of_log(log.shape()),
            Self::Terminal => SinkKind::Terminal,
            Self::Journald(_) => SinkKind::Journald,
            Self::Otlp { .. } => SinkKind::Otlp,
        }
    }

    fn setup(&self, memory: ChainMemory) -> SinkSetup {
        match self {
            Self::Log(log) => SinkSetup::Log(log.shape(), memory),
            Self::Terminal => SinkSetup::Terminal { is_for_person: io::stderr().is_terminal() },
            Self::Journald(_) => SinkSetup::Journald,
            Self::Otlp { flag, .. } => SinkSetup::Otlp(flag.clone()),
        }
    }
}

/// An audit process, which is restarted whenever it dies.
pub struct Audit {
    outbox: Arc<Outbox>,
    answers: Arc<Answers>,
}

impl Audit {
    /// Makes a later [`Self::start`] quicker. It starts no thread, and the caller's must outlast the audit.
    pub fn spawn_ahead() {
        Worker::spawn_ahead(crate::ROLE, supervisor::is_passed_on);
    }

    /// Returns once the process is confined and reading. It starts threads.
    pub fn start(store: &Arc<Store>, root: &Root, settings: Settings) -> Result<Self> {
        let Settings { sinks, format, signer, budget, metrics, processes } = settings;
        let answers =
            Arc::new(Answers::new(store, root, sinks, (format, signer), metrics, processes)?);
        let outbox = Arc::new(Outbox::default());
        supervisor::start(Arc::clone(&answers), Arc::clone(&outbox), budget)?;
        Ok(Self { outbox, answers })
    }

    /// The way in for records that do not come from the kernel.
    pub fn outbox(&self) -> Arc<Outbox> {
        Arc::clone(&self.outbox)
    }

    pub fn activity(&self) -> ActivityReader {
        self.answers.activity.clone()
    }

    /// Has the audit deliver what is left, and end. False if it failed to, if no sink took a record
    /// for `stuck_timeout`, or if `is_overdue` said to give up.
    pub fn finish(self, stuck_timeout: Duration, mut is_overdue: impl FnMut() -> bool) -> bool {
        self.outbox.close();
        let mut progress = (self.answers.writes.load(Relaxed), Instant::now());
        loop {
            if let Some(delivered) = self.outbox.await_outcome(POLL_INTERVAL) {
                return delivered;
            }
            let writes = self.answers.writes.load(Relaxed);
            if writes != progress.0 {
                progress = (writes, Instant::now());
            }
            // The process dies with this one.
            if progress.1.elapsed() > stuck_timeout || is_overdue() {
                return false;
            }
        }
    }
}
