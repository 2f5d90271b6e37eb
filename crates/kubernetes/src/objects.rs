//! The few fields that matter in the API's objects.
//!
//! One type reads every kind, so that nothing else is ever held in memory: not even a pod's
//! environment.

use std::borrow::Cow;
use std::collections::BTreeMap;

use enforcer_common::{TCP, UDP};
use ipnet::IpNet;
use k8s_openapi::jiff::Timestamp;
use kube::core::{ApiResource, DynamicResourceScope, GroupVersionKind, ObjectMeta, Resource};
use serde::{Deserialize, Serialize};

use policy::{Containers, PodIdentity};

/// A static pod's cgroup is named after this, and not after the uid of its mirror in the API.
const MIRROR: &str = "kubernetes.io/config.mirror";

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum ResourceKind {
    Pod,
    Service,
    Node,
    ServiceCidr,
}

#[derive(Clone, PartialEq)]
pub enum Fact {
    Pod(Box<Pod>),
    Service(String, policy::Service),
    Networks(Vec<IpNet>),
}

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct Pod {
    pub identity: PodIdentity,
    pub containers: Containers,
    #[serde(skip)]
    pub(super) cgroup_id: String,
    #[serde(skip)]
    pub(super) created: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Object {
    metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    #[serde(rename = "clusterIPs")]
    cluster_ips: Vec<String>,
    ports: Vec<Port>,
    #[serde(alias = "podCIDRs")]
    cidrs: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Port {
    port: u16,
    protocol: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    init_container_statuses: Vec<Container>,
    container_statuses: Vec<Container>,
    ephemeral_container_statuses: Vec<Container>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    /// `RUNTIME://ID`.
    #[serde(rename = "containerID")]
    id: String,
}

impl ResourceKind {
    pub const ALL: [Self; 4] = [Self::Pod, Self::Service, Self::Node, Self::ServiceCidr];

    pub fn resource(self) -> ApiResource {
        let (group, kind) = match self {
            Self::Pod => ("", "Pod"),
            Self::Service => ("", "Service"),
            Self::Node => ("", "Node"),
            Self::ServiceCidr => ("networking.k8s.io", "ServiceCIDR"),
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind))
    }

    pub fn fact(self, object: Object) -> Fact {
        match self {
            Self::Pod => Fact::Pod(Box::new(object.pod())),
            Self::Service => object.service(),
            Self::Node | Self::ServiceCidr => Fact::Networks(
                object.spec.cidrs.iter().filter_map(|text| text.parse().ok()).collect(),
            ),
        }
    }
}

impl Object {
    pub fn uid(&self) -> String {
        self.metadata.uid.clone().unwrap_or_default()
    }

    fn pod(self) -> Pod {
        let (uid, Self { metadata, spec, status }) = (self.uid(), self);
        let statuses = [
            status.init_container_statuses,
            status.container_statuses,
            status.ephemeral_container_statuses,
        ];
        let named = |container: Container| {
            Some((container.id.split_once("://")?.1.to_owned(), container.name))
        };
        let containers: BTreeMap<_, _> = statuses.into_iter().flatten().filter_map(named).collect();
        let mirrored = metadata.annotations.unwrap_or_default().remove(MIRROR);
        Pod {
            containers: Containers(containers),
            cgroup_id: mirrored.unwrap_or_else(|| uid.clone()),
            created: metadata.creation_timestamp.map(|time| time.0),
            identity: PodIdentity {
                namespace: metadata.namespace.unwrap_or_default(),
                name: metadata.name.unwrap_or_default(),
                labels: metadata.labels.unwrap_or_default(),
                node: spec.node_name,
                uid,
            },
        }
    }

    fn service(self) -> Fact {
        let [namespace, name] =
            [self.metadata.namespace, self.metadata.name].map(Option::unwrap_or_default);
        let ports = self.spec.ports.iter().filter_map(|port| match &*port.protocol {
            "TCP" => Some((port.port, TCP)),
            "UDP" => Some((port.port, UDP)),
            _ => None,
        });
        // A headless Service has the address `None`.
        let addresses = self.spec.cluster_ips.iter().filter_map(|text| text.parse().ok()).collect();
        let service = policy::Service { addresses, ports: ports.collect() };
        Fact::Service(format!("{namespace}/{name}"), service)
    }
}

impl Resource for Object {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(of: &ApiResource) -> Cow<'_, str> {
        of.kind.as_str().into()
    }

    fn group(of: &ApiResource) -> Cow<'_, str> {
        of.group.as_str().into()
    }

    fn version(of: &ApiResource) -> Cow<'_, str> {
        of.version.as_str().into()
    }

    fn plural(of: &ApiResource) -> Cow<'_, str> {
        of.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
