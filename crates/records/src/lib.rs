//! The records. Their fields are a public interface: they may gain fields, and never lose one.
//!
//! The doc comments of the serialized types are published, as the descriptions in their JSON Schema.
//! A flattened type has a plain comment, or it would describe the record that it is part of.

use std::net::IpAddr;
use std::sync::Arc;

use enforcer_common::{Class, Reason, Verdict};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

mod code;
mod dns;
mod protocol;
mod request;

use self::code::named_enum;
pub use self::code::{Code, Named};
pub use self::dns::{Answer, Dns, Rebinding, RebindingKind};
pub use self::protocol::Protocol;
pub use self::request::Decision;
use policy::PodIdentity;

/// One line of the audit log.
#[derive(Debug, JsonSchema, Serialize)]
#[schemars(title = "enforcer record")]
pub struct Record<'a> {
    /// When it happened, in UTC.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub time: Timestamp,
    /// Its place in this sink's log. The next record has the next number.
    pub seq: u64,
    /// The host's name.
    pub host: &'a str,
    #[serde(flatten)]
    pub body: &'a Body,
}

/// A record that has no place in a log yet.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Entry {
    pub time: Timestamp,
    /// Whose share of a queue it takes. Zero for the daemon's own records.
    pub workload: u64,
    pub body: Body,
}

impl Entry {
    pub fn now(body: Body) -> Self {
        Self { time: Timestamp::now(), workload: 0, body }
    }

    pub fn lost(
        reason: Loss,
        (count, other_records): (u64, u64),
        origin: Option<Arc<Origin>>,
    ) -> Self {
        Self::now(Body::Lost(Lost { count, other_records, reason: reason.into(), origin }))
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Body {
    /// A decision about one attempt, or about several that were the same.
    Connection(Connection),
    /// A decision of the bundled broker.
    Request(Box<Request>),
    /// A DNS query of a workload, with its answer.
    Dns(Box<Dns>),
    /// A name that gave a prohibited address. One incident has one record.
    Rebinding(Box<Rebinding>),
    /// Something that happened to the policy, or to a workload's coverage.
    Policy(Box<Change>),
    /// Records that could not be kept.
    Lost(Lost),
}

impl Body {
    /// How many of the kernel's decisions it accounts for.
    pub fn decisions(&self) -> u64 {
        match self {
            Self::Connection(Connection { count, .. }) | Self::Lost(Lost { count, .. }) => *count,
            _ => 0,
        }
    }

    /// How many records of other types it accounts for.
    pub fn other_records(&self) -> u64 {
        match self {
            Self::Connection(_) => 0,
            Self::Lost(lost) => lost.other_records,
            _ => 1,
        }
    }

    pub fn lost(&self) -> u64 {
        if let Self::Lost(lost) = self { lost.count + lost.other_records } else { 0 }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct Connection {
    /// What became of the attempt. `would_deny` was let through by audit mode.
    pub verdict: Code<Verdict>,
    /// The step of the policy that decided.
    pub reason: Code<Reason>,
    /// The kind of place that the address leads to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<Code<Class>>,
    /// The rule that decided: its label, or else the addresses that it names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// The socket's protocol.
    pub protocol: Code<Protocol>,
    /// The address that was asked for. A refused socket has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// The port that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// The name that this workload last resolved to the address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Arc<str>>,
    /// True if that name was rebinding.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rebinding: Option<bool>,
    /// How many attempts it stands for.
    pub count: u64,
    #[serde(flatten)]
    pub origin: Arc<Origin>,
    #[serde(flatten)]
    pub process: Option<Process>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct Request {
    #[serde(flatten)]
    pub decision: Decision,
    /// Under `run`, the command's profile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// Under `run`, the command's workload.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<String>,
}

impl Request {
    /// Many clients ask without their token first, so that refusal is no news.
    pub fn is_denial(&self) -> bool {
        self.decision.verdict == "deny"
            && !["unauthenticated", "cancelled"].contains(&&*self.decision.reason)
    }
}

// Where an attempt came from.
#[derive(Debug, Eq, Hash, PartialEq, Deserialize, JsonSchema, Serialize)]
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
    #[serde(flatten)]
    pub pod: Option<Pod>,
}

#[derive(Clone, Debug, Eq, Hash, PartialEq, Deserialize, JsonSchema, Serialize)]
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

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct Process {
    /// The process's id on the host.
    pub pid: u32,
    /// The process's user id on the host.
    pub uid: u32,
    /// The name that the process gave itself. Bytes that are not UTF-8 become U+FFFD.
    pub comm: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct Change {
    /// What happened.
    pub event: Code<PolicyEvent>,
    /// The SHA-256 of the policy file in force.
    pub hash: String,
    #[serde(flatten)]
    pub subject: Option<Subject>,
    /// The cause or the details, for a person.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(flatten)]
    pub flows: Option<Flows>,
}

named_enum! {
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
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct Subject {
    /// The workload, as `status` prints it.
    pub workload: String,
    /// Tells apart workloads that had the same name. It outlasts the daemon.
    pub instance: String,
    /// The workload's profile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    #[serde(flatten)]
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
    pub protocol: Option<Code<Protocol>>,
    /// The address that they led to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// The port that they led to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct Lost {
    /// The decisions that have no `connection` record.
    pub count: u64,
    /// The lost records of other types.
    pub other_records: u64,
    /// Where they were lost.
    pub reason: Code<Loss>,
    #[serde(flatten)]
    pub origin: Option<Arc<Origin>>,
}

named_enum! {
    Loss {
        /// The workload had used up its share of the kernel's buffer.
        BufferFull = "buffer_full",
        /// The workload was over its budget.
        Budget = "budget",
        /// This sink was too slow, was failing, or refused them.
        Sink = "sink",
        /// The daemon ended before it had written them.
        Restart = "restart",
    }
}
