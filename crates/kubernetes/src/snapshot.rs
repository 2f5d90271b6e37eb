//! What the client's process tells the controller.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::objects::Pod;

#[derive(Default, Deserialize, Serialize)]
pub struct Snapshot {
    /// By the id in the name of each pod's cgroup.
    pub pods: HashMap<String, Pod>,
    pub cluster: policy::Cluster,
}

#[derive(Deserialize, Serialize)]
pub struct Update {
    /// `None` until every kind has been listed, so that no pod is covered before its broker is known.
    pub snapshot: Option<Snapshot>,
    /// Why the snapshot may be out of date.
    pub error: Option<String>,
}
