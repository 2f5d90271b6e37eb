//! The audit's thread, and the way for the daemon's other threads to put `policy` records in it.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;

use crate::control::revoke::Revoked;
use audit::{Pipeline, TICK};
use linux::cgroup::Cgroup;
use linux::instances::Instances;
use loader::Store;
use records::{Body, Change, Entry, Flows, PolicyEvent, Subject};
use tracing::warn;

/// How long a sink may stall at a stop. What it has not taken is declared lost at the next start.
const PATIENCE: Duration = Duration::from_secs(3);
/// Records for each tick. During a flood a tick is slow, and one at a time would hold up a stop.
const MAX_BATCH: usize = 256;

#[derive(Clone)]
pub struct Journal {
    /// `None` ends the thread.
    entries: Sender<Option<Entry>>,
    store: Arc<Store>,
    instances: Instances,
}

pub struct Running(Sender<Option<Entry>>, JoinHandle<()>);

impl Journal {
    pub fn start(mut pipeline: Pipeline, store: Arc<Store>) -> Result<(Self, Running)> {
        let (entries, inbox) = mpsc::channel::<Option<Entry>>();
        let thread = thread::Builder::new().name("audit".into()).spawn(move || {
            let mut stopping = false;
            while !stopping {
                let first = inbox.recv_timeout(TICK);
                stopping = matches!(first, Err(RecvTimeoutError::Disconnected));
                let waiting = first.into_iter().chain(inbox.try_iter()).take(MAX_BATCH);
                let entries = waiting.inspect(|entry| stopping |= entry.is_none()).flatten();
                let entries = entries.collect();
                // The decisions made before these come first.
                pipeline.tick();
                pipeline.send(entries);
            }
            if !pipeline.finish(Some(PATIENCE)) {
                warn!("a sink did not finish; the next start will report what it lost");
            }
        })?;
        Ok((
            Self { entries: entries.clone(), store, instances: Instances::new()? },
            Running(entries, thread),
        ))
    }

    pub fn policy(&self, event: PolicyEvent, message: Option<String>) {
        self.send(event, None, message, None);
    }

    pub fn workload(
        &self,
        event: PolicyEvent,
        cgroup: &Cgroup,
        profile: Option<&str>,
        message: Option<String>,
    ) {
        self.send(event, Some(self.subject(cgroup, profile)), message, None);
    }

    pub fn revoked(&self, revoked: &Revoked) {
        let target = revoked.destination.map(|it| it.socket_address());
        let flows = Flows {
            aborted: revoked.failure.is_none(),
            flows: target.map(|_| revoked.count),
            protocol: revoked.destination.as_ref().map(|to| records::Protocol::of(to).into()),
            address: target.map(|it| it.ip()),
            port: target.map(|it| it.port()),
        };
        let subject = self.subject(&revoked.workload, Some(&revoked.profile));
        self.send(PolicyEvent::Revoked, Some(subject), revoked.failure.clone(), Some(flows));
    }

    fn subject(&self, cgroup: &Cgroup, profile: Option<&str>) -> Subject {
        let instance = self.instances.of(cgroup.id);
        let pod = self.store.pod(cgroup.id).ok().flatten().map(Into::into);
        Subject { workload: cgroup.label(), instance, profile: profile.map(str::to_owned), pod }
    }

    fn send(
        &self,
        event: PolicyEvent,
        subject: Option<Subject>,
        message: Option<String>,
        flows: Option<Flows>,
    ) {
        let hash = self.store.policy().ok().flatten().unwrap_or_default().hash;
        let change = Change { event: event.into(), hash, subject, message, flows };
        // The thread ends only when the daemon does.
        let _ = self.entries.send(Some(Entry::now(Body::Policy(Box::new(change)))));
    }
}

impl Running {
    pub fn finish(self) {
        let _ = self.0.send(None);
        let _ = self.1.join();
    }
}
