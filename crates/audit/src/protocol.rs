//! All that passes between the controller and the audit process.
//!
//! The controller sends a [`Setup`] and then [`Message`]s, and gets two answers: whether the audit
//! has started, and at the end whether it delivered everything. Besides that, each thread of the
//! audit has a channel of its own for questions. No question can open anything.

use std::os::fd::OwnedFd;
use std::str::FromStr;

use anyhow::{Result, anyhow};
use linux::worker::Channel;
use records::{CheckpointEvent, Entry, LineHash, TripwireKind};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::fingerprint::Fingerprint;

/// The longest question is one with a cgroup's path, in which any byte may need an escape.
pub const MAX_QUESTION_BYTES: usize = 32 << 10;
/// The same for the journal's channel. It holds any entry that fits a datagram, with every byte escaped.
pub const MAX_JOURNAL_BYTES: usize = 2 << 20;

/// It comes with [`loader::SinkCursors::descriptors`], the processes' ring buffer if there is one, and
/// then a channel for requests for the activity, one for the pipeline, one for each sink, and one for the
/// metrics server if there is one.
#[derive(Deserialize, Serialize)]
pub struct Setup {
    /// Each with how far it had got under earlier audits, if there were any.
    pub sinks: Vec<(SinkSetup, Option<Progress>)>,
    /// Records a second for each workload. Zero lifts the limit.
    pub budget: u32,
    pub format: Format,
    pub has_metrics: bool,
    pub has_ancestry: bool,
    /// What earlier audits were given. Each sink has written that, or must now declare it lost.
    pub given: Progress,
}

#[derive(Deserialize, Serialize)]
pub enum SinkSetup {
    Log(LogShape, ChainMemory),
    Terminal {
        /// Whether the controller's standard error is a terminal.
        is_for_person: bool,
    },
    Journald,
    /// With the value of `--otlp`.
    Otlp(Option<String>),
}

/// How the sinks write a record.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub enum Format {
    #[default]
    Json,
    Ocsf,
}

impl FromStr for Format {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "json" => Ok(Self::Json),
            "ocsf" => Ok(Self::Ocsf),
            _ => Err("the formats are json and ocsf"),
        }
    }
}

/// What a log's writer must know of it.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct LogShape {
    /// A pipe, a socket or a device.
    pub is_stream: bool,
    /// A regular file that was named directly.
    pub is_own_file: bool,
    /// Whether other processes may append to it too.
    pub is_shared: bool,
    /// Whether `run --learn` reads it. It may be beside any other log.
    pub is_for_learner: bool,
    /// The size at which it is rotated.
    pub max_bytes: Option<u64>,
}

impl LogShape {
    pub fn follows_its_name(self) -> bool {
        self.is_own_file && !self.is_shared
    }
}

/// Where a log's chain had got to under earlier audits. It is pinned, so it outlasts the controller.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct ChainMemory {
    /// The last line that is known to have been written.
    pub head: Option<LineHash>,
    /// The last line of a write that was about to be made.
    pub expected: Option<LineHash>,
}

/// The part of a checkpoint that only the log's writer knows.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Draft {
    pub seq: u64,
    pub prev: LineHash,
    pub event: CheckpointEvent,
    pub is_first: bool,
    pub is_adopted: bool,
    pub follows: Option<LineHash>,
}

/// How much a sink has written or declared lost.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct Progress {
    /// The number of its last record.
    pub seq: u64,
    /// Of the kernel's decisions.
    pub decisions: u64,
    /// Of the records that came in a [`Message`].
    pub messages: u64,
}

#[derive(Deserialize, Serialize)]
pub enum Message {
    Record(Box<Entry>),
    /// A report of this profile's broker, as JSON that the controller has not parsed.
    BrokerRecord(std::sync::Arc<str>, String),
    /// This many records found no room in the controller.
    Missed(u64),
    /// Deliver what is left, answer whether that worked, and end.
    Finish,
}

impl Message {
    /// A broker's report stands after its profile, between two zeros. As a JSON string, it would have to
    /// be escaped, and then parsed twice.
    pub fn encode(&self) -> serde_json::Result<Vec<u8>> {
        match self {
            Self::BrokerRecord(profile, json) => Ok(["\0", profile, "\0", json].concat().into()),
            _ => serde_json::to_vec(self),
        }
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let [0, rest @ ..] = bytes else { return serde_json::from_slice(bytes).ok() };
        let (profile, json) = str::from_utf8(rest).ok()?.split_once('\0')?;
        Some(Self::BrokerRecord(profile.into(), json.into()))
    }
}

/// The comment on each gives the type of its answer.
#[derive(Deserialize, Serialize)]
pub enum Question {
    /// `Option<Revision>`
    Revision(u64),
    /// `Option<String>`: the name that is pinned for a cgroup.
    CgroupName(u64),
    /// `Vec<(u64, String)>`: the cgroup and its siblings, if a search finds it.
    FindCgroup { wanted: u64, below: String, is_workload: bool },
    /// `Option<PodIdentity>`
    Pod(u64),
    /// `Option<String>`
    ContainerName { pod: u64, container: String },
    /// `Vec<IpAddr>`
    HostAddresses,
    /// `Vec<u64>`: the workloads that have not ended.
    Workloads,
    /// `Vec<Dropped>`: what the kernel has dropped since this was last asked.
    TakeDrops,
    /// `bool`: whether the workload was free until this wire of its policy quarantined it.
    Quarantine { anchor: u64, workload: u64, revision: u64, wire: usize },
    /// `()`. The kernel has quarantined a workload, whose flows are now to be aborted.
    AbortFlows,
    /// [`TracerNews`], for an audit that has this version of the [`Secrets`].
    Tracer { secrets: u64 },
    /// `health::State`
    Health,
    /// [`Counted`]
    Counted,
    /// `()`, with the metrics listener if it is bound.
    Listener,
    /// `()`. This and the rest are about the sink whose channel they come on.
    /// A log adds the hash of its last line.
    Advance(Progress, Option<LineHash>),
    /// `()`: the hash of the last line of the write that comes next.
    Expect(LineHash),
    /// `String`: the signed line of a checkpoint.
    Sign(Draft),
    /// `()`, with the log.
    Log,
    /// `bool`: whether the log can be written, as a FIFO with no reader cannot.
    Connect,
    /// `()`, with the log, which may be a new file so that this many bytes fit.
    MakeRoom(u64),
    /// `()`, with the log open for reading.
    ReadLog,
    /// `Vec<SocketAddr>`: where the OTLP receiver is.
    Resolve,
    /// `bool`: whether it was sent, which it is not if it is too large for a datagram.
    SendToJournal(JournalEntry),
}

#[derive(Deserialize, Serialize)]
pub struct TracerNews {
    /// If the kernel has skipped an ancestry program since this was last asked, a time after that.
    pub skipped_before: Option<u64>,
    /// If they have changed.
    pub secrets: Option<Secrets>,
}

/// The values that no record may hold.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Secrets {
    pub version: u64,
    pub fingerprints: Vec<Fingerprint>,
}

/// One record, for journald.
#[derive(Deserialize, Serialize)]
pub struct JournalEntry {
    pub message: String,
    pub priority: u8,
    /// By the record's own names.
    pub fields: Vec<(String, String)>,
}

/// The kernel's part of the metrics.
#[derive(Deserialize, Serialize)]
pub struct Counted {
    pub hash: String,
    /// Those of the policy in force.
    pub profiles: Vec<String>,
    /// The words of each profile's `Totals`. Retained workloads keep their profile here.
    pub totals: Vec<(String, Vec<u64>)>,
    /// The same for its denials by class.
    pub denials: Vec<(String, Vec<u64>)>,
    /// Each profile's wires: what they watch, and whether they quarantine.
    pub tripwires: Vec<(String, TripwireKind, bool)>,
    pub audit_restarts: u64,
}

/// One thread's way to ask the controller.
pub struct Controller(pub Channel);

impl Controller {
    pub fn ask<T: DeserializeOwned>(&self, question: &Question) -> Result<T> {
        Ok(self.ask_with_file(question)?.0)
    }

    pub fn ask_with_file<T: DeserializeOwned>(
        &self,
        question: &Question,
    ) -> Result<(T, Option<OwnedFd>)> {
        self.0.send(question)?;
        let (answer, mut files) = self.0.receive_trusted::<Result<T, String>>()?;
        Ok((answer.map_err(|cause| anyhow!(cause))?, files.pop()))
    }

    /// For a detail that a record can do without.
    pub fn ask_or_default<T: DeserializeOwned + Default>(&self, question: &Question) -> T {
        self.ask(question).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_brokers_report_cannot_pass_for_another_profiles_or_for_another_message() {
        for report in ["", "\0other\0{}", "\"Finish\""] {
            let sent = Message::BrokerRecord("own".into(), report.into()).encode().unwrap();
            let Some(Message::BrokerRecord(profile, json)) = Message::decode(&sent) else {
                panic!()
            };
            assert_eq!((&*profile, &*json), ("own", report));
        }
        assert!(matches!(
            Message::decode(&Message::Finish.encode().unwrap()),
            Some(Message::Finish)
        ));
    }
}
