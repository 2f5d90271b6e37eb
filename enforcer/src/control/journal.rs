//! Writes a controller's `policy` records, and says the same on standard error. It never waits.

use std::sync::Arc;

use anyhow::Result;
use audit::controller::Outbox;
use enforcer_common::Destination;
use linux::instances::Instances;
use loader::Store;
use records::{Body, Change, Entry, Flows, PolicyEvent, Protocol, Subject};
use tracing::{info, warn};

use super::revoke::Revoked;
use super::socket;
use super::tracker::{News, WorkloadEvent};

#[derive(Clone)]
pub struct Journal {
    outbox: Arc<Outbox>,
    store: Arc<Store>,
    instances: Instances,
}

impl Journal {
    pub fn new(outbox: Arc<Outbox>, store: &Arc<Store>) -> Result<Self> {
        Ok(Self { outbox, store: Arc::clone(store), instances: Instances::new()? })
    }

    pub fn loaded(&self, hash: &str) {
        info!("loaded the policy {hash:.12}");
        socket::note_refusal(self.store.dir(), None);
        self.send(PolicyEvent::Loaded, None, None, None);
    }

    pub fn refused(&self, cause: &str) {
        info!("REFUSED the policy file, and the last good policy holds: {cause}");
        socket::note_refusal(self.store.dir(), Some(cause));
        self.send(PolicyEvent::Refused, None, Some(cause.to_owned()), None);
    }

    pub fn news(&self, News { warnings, notices, events }: News) {
        warnings.iter().for_each(|warning| warn!("{warning}"));
        notices.iter().for_each(|notice| info!("{notice}"));
        events.into_iter().for_each(|event| self.workload(event));
    }

    pub fn workload(&self, WorkloadEvent { event, cgroup, profile, message }: WorkloadEvent) {
        self.send(event, Some(self.subject((cgroup.id, cgroup.label()), profile)), message, None);
    }

    pub fn revoked(&self, all: Vec<Revoked>) {
        for Revoked { workload, profile, destination, count, failure } in all {
            let target = destination.map(|(target, _)| target);
            let flows = Flows {
                aborted: failure.is_none(),
                flows: target.map(|_| count),
                protocol: destination
                    .map(|(to, protocol)| Protocol::of(&Destination::of(to, protocol)).into()),
                address: target.map(|target| target.ip()),
                port: target.map(|target| target.port()),
            };
            let subject = self.subject(workload, Some(profile));
            self.send(PolicyEvent::Revoked, Some(subject), failure, Some(flows));
        }
    }

    fn subject(&self, (id, workload): (u64, String), profile: Option<String>) -> Subject {
        let pod = self.store.metadata().pod(id).ok().flatten().map(Into::into);
        Subject { workload, instance: self.instances.of(id), profile, pod }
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
        self.outbox.send(Entry::now(Body::Policy(Box::new(change))));
    }
}
