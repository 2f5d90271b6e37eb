//! Follows the Kubernetes API: this node's pods, the Services, and the cluster's address ranges.
//!
//! It only reads. It yields whole snapshots, and keeps the last one for as long as the API is away.

mod follow;
mod objects;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use anyhow::{Context, Result};
use ipnet::IpNet;
use kube::{Client, Config};
use tracing::{info, warn};

use self::follow::{Follower, Timeouts};
pub use self::objects::Pod;
use self::objects::{Fact, ResourceKind};

#[derive(Default)]
pub struct Snapshot {
    /// By the id in the name of each pod's cgroup.
    pub pods: HashMap<String, Pod>,
    pub cluster: policy::Cluster,
}

/// What the API server has said so far.
pub struct Watch {
    shared: Arc<Shared>,
    bell: UnixDatagram,
}

struct Shared {
    state: Mutex<State>,
    ringer: UnixDatagram,
}

#[derive(Default)]
struct State {
    /// Each object by its uid, for the kinds that have been listed.
    facts: BTreeMap<ResourceKind, BTreeMap<String, Fact>>,
    errors: BTreeMap<ResourceKind, String>,
    /// Made on demand, and dropped on any change.
    snapshot: Option<Arc<Snapshot>>,
}

impl Watch {
    /// Fails if there are no credentials, and not if the API server is away.
    pub fn start(node: &str) -> Result<Self> {
        Self::start_with(node, async { Ok(Config::infer().await?) }, Timeouts::USUAL)
    }

    fn start_with(
        node: &str,
        config: impl Future<Output = Result<Config>>,
        timeouts: Timeouts,
    ) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let client = runtime.block_on(async { anyhow::Ok(Client::try_from(config.await?)?) });
        let client = client.context(
            "cannot find the Kubernetes API (it takes a pod's service account, or KUBECONFIG)",
        )?;
        let (bell, ringer) = UnixDatagram::pair()?;
        bell.set_nonblocking(true).and(ringer.set_nonblocking(true))?;
        let shared = Arc::new(Shared { state: Mutex::default(), ringer });
        let (state, node) = (Arc::clone(&shared), node.to_owned());
        thread::Builder::new().name("cluster".into()).spawn(move || {
            runtime.block_on(Follower { shared: &state, client, node: &node, timeouts }.run());
        })?;
        Ok(Self { shared, bell })
    }

    /// `None` until every kind has been listed, so that no pod is covered before its broker is known.
    pub fn snapshot(&self) -> Option<Arc<Snapshot>> {
        let State { facts, snapshot, .. } = &mut *self.shared.lock();
        let make = || Arc::new(Snapshot::of(facts.values().flat_map(BTreeMap::values)));
        (facts.len() == ResourceKind::ALL.len())
            .then(|| Arc::clone(snapshot.get_or_insert_with(make)))
    }

    /// Why the snapshot may be out of date.
    pub fn trouble(&self) -> Option<String> {
        let state = self.shared.lock();
        let starting = state.facts.len() < ResourceKind::ALL.len();
        let silence = starting.then(|| "the Kubernetes API has not answered yet".to_owned());
        state.errors.values().next().cloned().or(silence)
    }

    /// Readable after a change.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    pub fn changed(&self) -> bool {
        std::iter::from_fn(|| self.bell.recv(&mut [0]).ok()).take(1024).count() > 0
    }
}

impl Snapshot {
    fn of<'a>(facts: impl Iterator<Item = &'a Fact>) -> Self {
        let (mut snapshot, mut pods) = (Self::default(), Vec::new());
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
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `change` says whether it changed anything.
    fn update(&self, change: impl FnOnce(&mut State) -> bool) {
        let mut state = self.lock();
        if change(&mut state) {
            state.snapshot = None;
            // A full socket has rung already.
            let _ = self.ringer.send(&[0]);
        }
    }

    /// With `None`, the facts of this kind stay as they are.
    fn listed(&self, kind: ResourceKind, facts: Option<BTreeMap<String, Fact>>) {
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

    fn set(&self, kind: ResourceKind, uid: String, fact: Option<Fact>) {
        self.update(|state| {
            let facts = state.facts.entry(kind).or_default();
            match fact {
                Some(fact) => facts.insert(uid, fact.clone()) != Some(fact),
                None => facts.remove(&uid).is_some(),
            }
        });
    }

    fn failed(&self, kind: ResourceKind, error: &anyhow::Error) {
        let message = format!("cannot watch the cluster's {}: {error}", kind.resource().plural);
        self.update(|state| {
            if state.errors.is_empty() {
                warn!("{message}; what is enforced stays enforced");
            }
            state.errors.insert(kind, message).is_none()
        });
    }
}
