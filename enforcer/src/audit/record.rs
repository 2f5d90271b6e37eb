//! The records. Their fields are a public interface: they may gain fields, and never lose one.

use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

/// One line of the audit log.
#[derive(Debug, Serialize)]
pub struct Record<'a> {
    pub time: Timestamp,
    pub seq: u64,
    pub host: &'a str,
    #[serde(flatten)]
    pub body: &'a Body,
}

/// A record that has no place in a log yet.
#[derive(Clone, Debug)]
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
        Self::now(Body::Lost(Lost { count, other_records, reason, origin }))
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Body {
    Connection(Connection),
    Policy(Box<Change>),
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

/// A decision about one attempt, or about several that were the same.
#[derive(Clone, Debug, Serialize)]
pub struct Connection {
    pub verdict: &'static str,
    pub reason: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    pub protocol: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    pub count: u64,
    #[serde(flatten)]
    pub origin: Arc<Origin>,
    #[serde(flatten)]
    pub process: Option<Process>,
}

/// Where an attempt came from.
#[derive(Debug, Eq, Hash, PartialEq, Serialize)]
pub struct Origin {
    pub profile: String,
    pub workload: String,
    pub instance: String,
    pub cgroup: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Process {
    pub pid: u32,
    pub uid: u32,
    pub comm: String,
}

/// Something that happened to the policy, or to a workload's coverage.
#[derive(Clone, Debug, Serialize)]
pub struct Change {
    pub event: Happening,
    /// The SHA-256 of the policy file in force.
    pub hash: String,
    #[serde(flatten)]
    pub subject: Option<Subject>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(flatten)]
    pub flows: Option<Flows>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Happening {
    Loaded,
    Refused,
    WorkloadGained,
    WorkloadLost,
    Detached,
    Repaired,
    Uncovered,
    Quarantined,
    Released,
    Revoked,
    ProofFailed,
}

#[derive(Clone, Debug, Serialize)]
pub struct Subject {
    pub workload: String,
    pub instance: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
}

/// Flows that the policy no longer allows. They have stopped, whether or not they were aborted.
#[derive(Clone, Debug, Serialize)]
pub struct Flows {
    /// Whether their owners got an error.
    pub aborted: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flows: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
}

/// Records that could not be kept.
#[derive(Clone, Debug, Serialize)]
pub struct Lost {
    /// The decisions that have no `connection` record.
    pub count: u64,
    /// The lost records of other types.
    pub other_records: u64,
    pub reason: Loss,
    #[serde(flatten)]
    pub origin: Option<Arc<Origin>>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    /// The workload had used up its share of the kernel's buffer.
    BufferFull,
    /// The workload was over its budget.
    Budget,
    /// This sink was too slow, or was failing.
    Sink,
    /// The daemon ended before it had written them.
    Restart,
}
