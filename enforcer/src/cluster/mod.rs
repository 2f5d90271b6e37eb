//! Follows the Kubernetes API: this node's pods, the Services, and the cluster's address ranges.
//!
//! It only reads. It yields whole snapshots, and keeps the last one for as long as the API is away.

mod objects;

use std::collections::{BTreeMap, HashMap};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::{StreamExt, future};
use ipnet::IpNet;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Config};

pub use self::objects::Pod;
use self::objects::{Fact, Kind, Object};
use crate::text::say;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// How often an API server is asked again for a kind that it does not have.
const UNSERVED_PAUSE: Duration = Duration::from_secs(600);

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
    facts: BTreeMap<Kind, BTreeMap<String, Fact>>,
    errors: BTreeMap<Kind, String>,
    /// Made on demand, and dropped on any change.
    snapshot: Option<Arc<Snapshot>>,
}

impl Watch {
    /// Fails if there are no credentials, and not if the API server is away.
    pub fn start(node: &str) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let client =
            runtime.block_on(async { anyhow::Ok(Client::try_from(Config::infer().await?)?) });
        let client = client.context(
            "cannot find the Kubernetes API (it takes a pod's service account, or KUBECONFIG)",
        )?;
        let (bell, ringer) = UnixDatagram::pair()?;
        bell.set_nonblocking(true).and(ringer.set_nonblocking(true))?;
        let shared = Arc::new(Shared { state: Mutex::default(), ringer });
        let followers = Kind::ALL
            .map(|kind| follow(Arc::clone(&shared), client.clone(), kind, node.to_owned()));
        let thread = thread::Builder::new().name("cluster".into());
        thread.spawn(move || runtime.block_on(future::join_all(followers)))?;
        Ok(Self { shared, bell })
    }

    /// `None` until every kind has been listed, so that no pod is covered before its broker is known.
    pub fn snapshot(&self) -> Option<Arc<Snapshot>> {
        let State { facts, snapshot, .. } = &mut *self.shared.lock();
        let make = || Arc::new(Snapshot::of(facts.values().flat_map(BTreeMap::values)));
        (facts.len() == Kind::ALL.len()).then(|| Arc::clone(snapshot.get_or_insert_with(make)))
    }

    /// Why the snapshot may be out of date.
    pub fn trouble(&self) -> Option<String> {
        let state = self.shared.lock();
        let starting = state.facts.len() < Kind::ALL.len();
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

    fn listed(&self, kind: Kind, facts: BTreeMap<String, Fact>) {
        self.update(|state| {
            state.facts.insert(kind, facts);
            if state.errors.remove(&kind).is_some() && state.errors.is_empty() {
                say!("the Kubernetes API is back");
            }
            true
        });
    }

    fn set(&self, kind: Kind, uid: String, fact: Option<Fact>) {
        self.update(|state| {
            let facts = state.facts.entry(kind).or_default();
            match fact {
                Some(fact) => facts.insert(uid, fact.clone()) != Some(fact),
                None => facts.remove(&uid).is_some(),
            }
        });
    }

    fn failed(&self, kind: Kind, error: &watcher::Error) {
        let message = format!("cannot watch the cluster's {}: {error}", kind.resource().plural);
        self.update(|state| {
            if state.errors.is_empty() {
                say!("warning: {message}; what is enforced stays enforced");
            }
            state.errors.insert(kind, message).is_none()
        });
    }
}

/// A failed watch starts again with a list, whose end is the only sign that the API is back.
async fn follow(shared: Arc<Shared>, client: Client, kind: Kind, node: String) {
    let api = Api::<Object>::all_with(client, &kind.resource());
    let mut config = watcher::Config::default();
    if kind == Kind::Pod {
        config = config.fields(&format!("spec.nodeName={node}"));
    }
    let mut pause = FIRST_PAUSE;
    loop {
        let mut events = watcher::watcher(api.clone(), config.clone()).boxed();
        let mut list = BTreeMap::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => list.clear(),
                Ok(Event::InitApply(object)) => drop(list.insert(object.uid(), kind.fact(object))),
                Ok(Event::InitDone) => {
                    shared.listed(kind, std::mem::take(&mut list));
                    pause = FIRST_PAUSE;
                }
                Ok(Event::Apply(object)) => shared.set(kind, object.uid(), Some(kind.fact(object))),
                Ok(Event::Delete(object)) => shared.set(kind, object.uid(), None),
                // The watch has expired, which is routine, and the watcher lists again by itself.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                // Kubernetes has this kind from 1.33.
                Err(watcher::Error::InitialListFailed(kube::Error::Api(status)))
                    if kind == Kind::ServiceCidr && status.code == 404 =>
                {
                    shared.listed(kind, BTreeMap::new());
                    tokio::time::sleep(UNSERVED_PAUSE).await;
                    break;
                }
                Err(error) => {
                    shared.failed(kind, &error);
                    break;
                }
            }
        }
        tokio::time::sleep(pause).await;
        pause = (2 * pause).min(LONGEST_PAUSE);
    }
}
