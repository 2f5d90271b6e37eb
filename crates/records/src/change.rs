//! The `policy` record: a change to the policy, or to a workload's coverage.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::code::{Code, named_enum};
use crate::missing::none_if_empty;
use crate::origin::Pod;
use crate::protocol::Protocol;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(default)]
#[schemars(!default)]
pub struct Change {
    /// What happened.
    pub event: Code<PolicyEvent>,
    /// The SHA-256 of the policy file in force.
    pub hash: String,
    #[serde(flatten, deserialize_with = "none_if_empty")]
    pub subject: Option<Subject>,
    /// The cause or the details, for a person.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(flatten)]
    pub flows: Option<Flows>,
}

named_enum! {
    /// What a `policy` record reports.
    PolicyEvent {
        Loaded = "loaded",
        Refused = "refused",
        WorkloadGained = "workload_gained",
        WorkloadLost = "workload_lost",
        Detached = "detached",
        Repaired = "repaired",
        Uncovered = "uncovered",
        Quarantined = "quarantined",
        Released = "released",
        Revoked = "revoked",
        ProofFailed = "proof_failed",
        BrokerRestarted = "broker_restarted",
        BrokerReplaced = "broker_replaced",
    }
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, JsonSchema, Serialize)]
#[serde(default)]
#[schemars(!default)]
pub struct Subject {
    /// The workload, as `status` prints it.
    pub workload: String,
    /// Tells apart workloads that had the same name. It outlasts the daemon.
    pub instance: String,
    /// The workload's profile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    #[serde(flatten, deserialize_with = "none_if_empty")]
    pub pod: Option<Pod>,
}

// Flows that the policy no longer allows. They have stopped, whether or not they were aborted.
#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct Flows {
    /// Whether their owners got an error.
    pub aborted: bool,
    /// How many flows it stands for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flows: Option<u64>,
    /// The flows' protocol.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Code<Protocol>")] // Keeps `null` out of the listed values.
    pub protocol: Option<Code<Protocol>>,
    /// The address that they led to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// The port that they led to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
}
