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
    pub body: Body,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Body {
    Connection(Connection),
    Lost(Lost),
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

/// Records that could not be kept.
#[derive(Clone, Debug, Serialize)]
pub struct Lost {
    pub count: u64,
    pub reason: &'static str,
}
