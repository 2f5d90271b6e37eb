//! The fields that say which workload a record is about. Several record types include them.

use policy::PodIdentity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::missing::none_if_empty;

// Where an attempt came from.
#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, JsonSchema, Serialize)]
#[serde(default)]
#[schemars(!default)]
pub struct Origin {
    /// The profile that judged it.
    pub profile: String,
    /// The workload, as `status` prints it.
    pub workload: String,
    /// Tells apart workloads that had the same name. It outlasts the daemon.
    pub instance: String,
    /// The process's cgroup.
    pub cgroup: String,
    /// The systemd unit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    /// The container's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    /// The container's name in its pod, once the API server has told it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container_name: Option<String>,
    #[serde(flatten, deserialize_with = "none_if_empty")]
    pub pod: Option<Pod>,
}

#[derive(Clone, Debug, Default, Deserialize, Eq, Hash, PartialEq, JsonSchema, Serialize)]
#[serde(default)]
#[schemars(!default)]
pub struct Pod {
    /// The pod's name.
    pub pod: String,
    /// The pod's uid.
    pub pod_uid: String,
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's node.
    pub node: String,
}

impl From<PodIdentity> for Pod {
    fn from(PodIdentity { name, uid, namespace, node, .. }: PodIdentity) -> Self {
        Self { pod: name, pod_uid: uid, namespace, node }
    }
}
