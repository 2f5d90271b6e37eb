//! The controller's side: it starts the client's process, restarts it, and keeps its last snapshot.
//!
//! This is all of the crate that runs with privilege.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::{io, thread};

use anyhow::{Context, Result, anyhow};
use linux::text::printable;
use linux::wakeup::Wakeup;
use linux::worker::{Backoff, Worker};
use tracing::warn;

use crate::snapshot::{Snapshot, Update};

/// The role in `enforcer worker kubernetes`.
pub const ROLE: &str = "kubernetes";
/// Some thirty times the snapshot of a cluster with 10,000 Services, the most that Kubernetes supports.
const MAX_UPDATE_BYTES: usize = 64 << 20;

/// What is known of the cluster.
pub struct Watch {
    latest: Mutex<Latest>,
    wakeup: Wakeup,
}

struct Latest {
    snapshot: Option<Arc<Snapshot>>,
    trouble: Option<String>,
}

impl Watch {
    /// Fails if there are no credentials, and not if the API server is away.
    pub fn start(node: &str) -> Result<Arc<Self>> {
        let watch = Arc::new(Self::new()?);
        let (kept, node, (sender, started)) =
            (Arc::clone(&watch), node.to_owned(), mpsc::channel());
        // A worker dies with the thread that started it, so this one starts them all.
        thread::Builder::new().name("cluster".into()).spawn(move || match spawn(&node) {
            Ok(worker) => {
                let _ = sender.send(Ok(()));
                kept.supervise(worker, &node);
            }
            Err(error) => drop(sender.send(Err(error))),
        })?;
        started.recv()?.map(|()| watch)
    }

    pub(crate) fn new() -> io::Result<Self> {
        let latest = Latest { snapshot: None, trouble: Some(unanswered()) };
        Ok(Self { latest: latest.into(), wakeup: Wakeup::new()? })
    }

    /// `None` until every kind has been listed once.
    pub fn snapshot(&self) -> Option<Arc<Snapshot>> {
        self.lock().snapshot.clone()
    }

    /// Why the snapshot may be out of date.
    pub fn trouble(&self) -> Option<String> {
        self.lock().trouble.clone()
    }

    /// Readable after a change.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.wakeup.as_fd()
    }

    pub fn changed(&self) -> bool {
        self.wakeup.reset()
    }

    fn take_in(&self, Update { snapshot, error }: Update) {
        let mut latest = self.lock();
        let error = error.map(|error| printable(&error).into_owned());
        latest.trouble = error.or_else(|| snapshot.is_none().then(unanswered));
        latest.snapshot = snapshot.map(Arc::new).or(latest.snapshot.take());
        self.wakeup.wake();
    }

    /// Takes in updates until one cannot be read. `None` only shows that the client is alive.
    pub(crate) fn listen(
        &self,
        receive: impl Fn(usize) -> io::Result<Option<Update>>,
    ) -> io::Error {
        loop {
            match receive(MAX_UPDATE_BYTES) {
                Ok(Some(update)) => self.take_in(update),
                Ok(None) => {}
                Err(error) => return error,
            }
        }
    }

    fn supervise(&self, mut worker: Worker, node: &str) {
        let mut backoff = Backoff::default();
        loop {
            let failure = self.listen(|max_bytes| worker.await_message(max_bytes));
            let ending = worker.end();
            let error = match failure.kind() {
                io::ErrorKind::InvalidData | io::ErrorKind::TimedOut => {
                    format!("the Kubernetes client was ended: {failure}")
                }
                _ => format!("the Kubernetes client ended with {ending}"),
            };
            warn!("{}; starting another, and what is enforced stays enforced", printable(&error));
            self.take_in(Update { snapshot: None, error: Some(error) });
            worker = loop {
                backoff.pause();
                match spawn(node) {
                    Ok(worker) => break worker,
                    Err(error) => warn!("{}", printable(&format!("{error:#}"))),
                }
            };
        }
    }

    fn lock(&self) -> MutexGuard<'_, Latest> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn unanswered() -> String {
    "the Kubernetes API has not answered yet".to_owned()
}

fn spawn(node: &str) -> Result<Worker> {
    let cannot = "cannot start the Kubernetes client";
    // A credential plugin may need any variable, but not the audit's secrets or systemd's socket.
    let is_passed_on = |name: &str| !name.starts_with("OTEL_") && name != "NOTIFY_SOCKET";
    let mut worker = Worker::spawn(ROLE, is_passed_on).context(cannot)?;
    let started = worker.relay_output().and_then(|()| worker.channel.send(&node));
    let started =
        started.and_then(|()| worker.await_message::<Result<(), String>>(MAX_UPDATE_BYTES));
    match started.context(cannot).and_then(|answer| answer.map_err(|cause| anyhow!(cause))) {
        Ok(()) => Ok(worker),
        Err(error) => {
            worker.end();
            Err(error)
        }
    }
}
