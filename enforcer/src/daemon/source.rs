//! Where the daemon's tables come from: the policy file and, on a node, the cluster.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use policy::Policy;

use super::health::Health;
use crate::control::host_policy;
use kubernetes::{Snapshot, Watch};
use linux::cgroup::Root;
use loader::{Compiled, StateDir, Store};
use tracing::info;

/// See [`host_policy::load`].
pub type Loaded = (Compiled, Option<Policy>);

pub struct Source {
    pub path: PathBuf,
    pub cluster: Option<Arc<Watch>>,
    /// The policy in force, with its Services unresolved.
    pub model: Option<Policy>,
}

impl Source {
    /// Until the API server has answered, Services keep the addresses that are pinned, in this
    /// layout or else in the one before it.
    pub fn load(&self, root: &Root, dir: &StateDir, store: Option<&Store>) -> Result<Loaded> {
        let Some(watch) = &self.cluster else {
            return host_policy::load(&self.path, root, None);
        };
        let pinned = store.map(Store::policy).transpose()?.flatten();
        let pinned = pinned.or_else(|| loader::earlier_policy(dir)).unwrap_or_default();
        let snapshot = watch.snapshot();
        let cluster = snapshot.as_ref().map_or(&pinned.cluster, |snapshot| &snapshot.cluster);
        host_policy::load(&self.path, root, Some(cluster))
    }

    /// Also tells `health` whether it is current.
    pub fn snapshot(&self, health: &Health) -> Option<Arc<Snapshot>> {
        let watch = self.cluster.as_ref()?;
        let trouble = watch.trouble();
        health.update(|state| state.cluster = trouble);
        watch.snapshot()
    }

    /// The policy, compiled again if a Service or a range that it depends on has changed.
    pub fn bring_up_to_date(&self, policy: Compiled, now: Option<&Snapshot>) -> Result<Compiled> {
        match self.model.as_ref().zip(now) {
            Some((model, now)) if model.relevant(&now.cluster) != policy.metadata.cluster => {
                info!("following a change in the cluster's Services or address ranges");
                host_policy::compile_for(&now.cluster, model)
            }
            _ => Ok(policy),
        }
    }
}
