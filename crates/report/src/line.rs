//! One record, as a reader sees it.
//!
//! A single flat struct serves every type, so that a line is parsed once and borrows its text. To
//! read a new type, add it to [`Kind`] and its fields to [`Line`]. Absent text is empty.

use std::borrow::Cow;
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use enforcer_common::{TCP, UDP, Verdict};
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};

use super::words::Name;

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Connection,
    Request,
    Dns,
    Rebinding,
    Policy,
    Lost,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Debug, Default, Deserialize)]
pub struct Line<'a> {
    pub time: Timestamp,
    #[serde(rename = "type")]
    pub kind: Kind,
    pub seq: Option<u64>,
    #[serde(default, borrow)]
    pub host: Cow<'a, str>,

    #[serde(default, borrow)]
    pub profile: Cow<'a, str>,
    #[serde(default, borrow)]
    pub workload: Cow<'a, str>,
    #[serde(default, borrow)]
    pub instance: Cow<'a, str>,
    #[serde(default, borrow)]
    namespace: Cow<'a, str>,
    #[serde(default, borrow)]
    pod: Cow<'a, str>,
    #[serde(default, borrow)]
    pub comm: Cow<'a, str>,
    pub pid: Option<u32>,
    pub uid: Option<u32>,

    #[serde(default, deserialize_with = "verdict")]
    verdict: Option<Verdict>,
    #[serde(default, borrow)]
    pub reason: Cow<'a, str>,
    #[serde(default, borrow)]
    pub class: Cow<'a, str>,
    #[serde(default, borrow)]
    pub protocol: Cow<'a, str>,
    pub address: Option<IpAddr>,
    pub port: Option<u16>,
    #[serde(default, borrow)]
    pub name: Cow<'a, str>,
    #[serde(default = "one")]
    pub count: u64,

    #[serde(default, borrow)]
    pub tenant: Cow<'a, str>,
    #[serde(default, borrow)]
    pub tool: Cow<'a, str>,
    #[serde(default, borrow)]
    pub via: Cow<'a, str>,
    #[serde(default, borrow)]
    pub method: Cow<'a, str>,

    #[serde(default)]
    pub rebinding: bool,
    #[serde(default, borrow)]
    pub answers: Vec<Answer<'a>>,
    #[serde(default, borrow, rename = "kind")]
    pub alarm: Cow<'a, str>,
    pub previous: Option<IpAddr>,

    #[serde(default)]
    pub other_records: u64,
    #[serde(default, borrow)]
    pub event: Cow<'a, str>,
    #[serde(default, borrow)]
    pub message: Cow<'a, str>,
}

#[derive(Debug, Deserialize)]
pub struct Answer<'a> {
    pub address: IpAddr,
    #[serde(borrow)]
    pub class: Cow<'a, str>,
}

/// What every record has.
#[derive(Deserialize)]
struct Envelope {
    time: Timestamp,
    r#type: Kind,
    seq: Option<u64>,
    #[serde(default)]
    host: String,
}

fn one() -> u64 {
    1
}

fn verdict<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Verdict>, D::Error> {
    <&str>::deserialize(input).map(Verdict::from_name)
}

impl<'a> Line<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        if let Ok(mut line) = serde_json::from_str::<Self>(text) {
            // As `status` names a pod. Its cgroup's path tells a person nothing.
            if !line.pod.is_empty() {
                line.workload = format!("{}/{}", line.namespace, line.pod).into();
            }
            return (line.kind != Kind::Connection || line.verdict.is_some()).then_some(line);
        }
        // A type that is unknown here may use a known field's name for another kind of value.
        let Envelope { time, r#type, seq, host } = serde_json::from_str(text).ok()?;
        (r#type == Kind::Other).then(|| Self { time, seq, host: host.into(), ..Self::default() })
    }

    /// The kernel's verdict, which a `connection` record has and no other.
    pub fn verdict(&self) -> Option<Verdict> {
        self.verdict.filter(|_| self.kind == Kind::Connection)
    }

    /// The broker's verdict, which a `request` record has.
    pub fn request_verdict(&self) -> Option<Verdict> {
        self.verdict.filter(|_| self.kind == Kind::Request)
    }

    /// What a request was for: its host, or else its tool or its route.
    pub fn subject(&self) -> &str {
        [&self.name, &self.tool].into_iter().find(|it| !it.is_empty()).unwrap_or(&self.via)
    }

    /// The destination and protocol number, if a policy could name them.
    pub fn endpoint(&self) -> Option<(SocketAddr, u8)> {
        let protocol = match &*self.protocol {
            "tcp" => TCP,
            "udp" => UDP,
            _ => return None,
        };
        Some(((self.address?.to_canonical(), self.port?).into(), protocol))
    }

    /// Whether the workload is a command under `enforcer run`, whose cgroup is made for it.
    pub fn is_from_run(&self) -> bool {
        self.workload.rsplit('/').next().is_some_and(|last| last.starts_with("enforcer-run-"))
    }

    pub fn target(&self) -> Target {
        // A reply goes to a port that the client picked at random, which tells nobody anything.
        let port = self.port.filter(|_| self.reason != "inbound");
        let (protocol, name) = (Name::new(&self.protocol), Name::new(&self.name));
        Target { protocol, address: self.address, port, name, class: Name::new(&self.class) }
    }
}

/// Where an attempt was aimed.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Target {
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    port: Option<u16>,
    protocol: Name,
    #[serde(skip_serializing_if = "Name::is_empty")]
    name: Name,
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub class: Name,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { protocol, name, .. } = self;
        match (self.address, self.port) {
            (Some(ip), Some(port)) => write!(f, "{protocol} {}", SocketAddr::new(ip, port))?,
            (Some(ip), None) => write!(f, "{protocol} from {ip}")?,
            (None, _) => write!(f, "{protocol} socket")?,
        }
        if name.is_empty() { Ok(()) } else { write!(f, " ({name})") }
    }
}
