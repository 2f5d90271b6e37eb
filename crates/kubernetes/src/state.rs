//! What the API server has said so far. This runs in the unprivileged process.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use ipnet::IpNet;
use tracing::{info, warn};

use crate::objects::{Fact, ResourceKind};
use crate::snapshot::{Snapshot, Update};

#[derive(Default)]
pub struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Each object by its uid, for the kinds that have been listed.
    facts: BTreeMap<ResourceKind, BTreeMap<String, Fact>>,
    errors: BTreeMap<ResourceKind, String>,
    has_changed: bool,
    has_beaten: bool,
}

impl Shared {
    /// Waits for a change, or gives `None` at a heartbeat. Changes that come while the caller is busy
    /// are given as one.
    pub fn next_update(&self) -> Option<Update> {
        let is_idle = |state: &mut State| !state.has_changed && !state.has_beaten;
        let waited = self.changed.wait_while(self.lock(), is_idle);
        let State { facts, errors, has_changed, has_beaten } =
            &mut *waited.unwrap_or_else(PoisonError::into_inner);
        *has_beaten = false;
        std::mem::take(has_changed).then_some(())?;
        let is_whole = facts.len() == ResourceKind::ALL.len();
        let snapshot = is_whole.then(|| snapshot(facts.values().flat_map(BTreeMap::values)));
        Some(Update { snapshot, error: errors.values().next().cloned() })
    }

    /// Shows that the thread which follows the API server is running.
    pub fn beat(&self) {
        self.lock().has_beaten = true;
        self.changed.notify_one();
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `change` says whether it changed anything.
    fn update(&self, change: impl FnOnce(&mut State) -> bool) {
        let mut state = self.lock();
        if change(&mut state) {
            state.has_changed = true;
            self.changed.notify_one();
        }
    }

    /// With `None`, the facts of this kind stay as they are.
    pub fn listed(&self, kind: ResourceKind, facts: Option<BTreeMap<String, Fact>>) {
        self.update(|state| {
            let known = state.facts.entry(kind).or_default();
            if let Some(facts) = facts {
                *known = facts;
            }
            if state.errors.remove(&kind).is_some() && state.errors.is_empty() {
                info!("the Kubernetes API is back");
            }
            true
        });
    }

    pub fn set(&self, kind: ResourceKind, uid: String, fact: Option<Fact>) {
        self.update(|state| {
            let facts = state.facts.entry(kind).or_default();
            match fact {
                Some(fact) => facts.insert(uid, fact.clone()) != Some(fact),
                None => facts.remove(&uid).is_some(),
            }
        });
    }

    pub fn failed(&self, kind: ResourceKind, error: &anyhow::Error) {
        let message = format!("cannot watch the cluster's {}: {error}", kind.resource().plural);
        self.update(|state| {
            if state.errors.is_empty() {
                warn!("{message}; what is enforced stays enforced");
            }
            state.errors.insert(kind, message).is_none()
        });
    }
}

fn snapshot<'a>(facts: impl Iterator<Item = &'a Fact>) -> Snapshot {
    let (mut snapshot, mut pods) = (Snapshot::default(), Vec::new());
    for fact in facts {
        match fact {
            Fact::Pod(pod) => pods.push(pod),
            Fact::Service(name, service) => {
                snapshot.cluster.services.insert(name.clone(), service.clone());
            }
            Fact::Networks(networks) => snapshot.cluster.networks.extend(networks),
        }
    }
    snapshot.cluster.networks = IpNet::aggregate(&snapshot.cluster.networks);
    // A forged mirror pod can claim another pod's cgroup, so the oldest claim holds.
    pods.sort_by_key(|pod| std::cmp::Reverse(pod.created));
    snapshot.pods.extend(pods.into_iter().map(|pod| (pod.cgroup_id.clone(), (**pod).clone())));
    snapshot
}
