//! Builds the record of each request. The record is written when the request ends, however it ends.

use std::sync::Arc;

use enforcer_common::Verdict;
pub use records::Decision;
use records::Via;
use url::Url;

use crate::backlog::Slot;
use crate::refusal::{Reason, ReasonExt, Refusal};

const MAX_TEXT_BYTES: usize = 512;

/// Takes each record, on a thread of its own. While it blocks, records queue up, and then requests
/// wait, so nothing passes unrecorded. The broker drops it after its last record.
pub type Log = Arc<dyn Fn(Decision) + Send + Sync>;

/// The record of a request in progress. Dropping the entry writes the record, with the reason
/// `cancelled` unless the request was answered or refused.
pub struct Entry {
    via: Via,
    pub decision: Decision,
    /// Whether the reply is to carry a checksum.
    pub is_signed: bool,
    /// The record's place in the log's queue. No work may be done for a request that has none yet.
    pub slot: Option<Slot>,
}

/// Cuts an agent's text to the length that a record allows.
pub fn clipped(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned()
}

impl Entry {
    pub fn new(via: Via, method: &str) -> Self {
        let decision = Decision {
            verdict: Verdict::DENY.into(),
            reason: Reason::Cancelled.into(),
            via: via.into(),
            method: clipped(method),
            ..Decision::default()
        };
        Self { via, decision, is_signed: false, slot: None }
    }

    pub fn aim(&mut self, url: &Url) {
        self.decision.name = url.host_str().map(|host| clipped(host.trim_end_matches('.')));
        self.decision.port = url.port_or_known_default();
        self.decision.path = (self.decision.method != "CONNECT").then(|| clipped(url.path()));
    }

    /// Notes that the rules allow the request, even if it fails later.
    pub fn allow(&mut self) {
        self.decision.verdict = Verdict::ALLOW.into();
    }

    pub fn answered(&mut self, status: u16) {
        (self.decision.reason, self.decision.status) = (Reason::AllowRule.into(), Some(status));
    }

    pub fn refuse(&mut self, Refusal { reason, message }: &Refusal) {
        if reason.is_denial() {
            self.decision.verdict = Verdict::DENY.into();
        }
        (self.decision.reason, self.decision.message) = ((*reason).into(), Some(clipped(message)));
        self.decision.status.get_or_insert(reason.status().as_u16());
    }

    /// Writes the record of this hop of a redirect, and starts the next hop's.
    pub fn follow(&mut self, method: &str, slot: Slot) {
        let mut next = Self::new(self.via, method);
        let Decision { tenant, instance, tool, .. } = self.decision.clone();
        (next.decision.tenant, next.decision.instance, next.decision.tool) =
            (tenant, instance, tool);
        (next.is_signed, next.slot) = (self.is_signed, Some(slot));
        *self = next;
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        if let Some(slot) = self.slot.take() {
            slot.fill(std::mem::take(&mut self.decision));
        }
    }
}
