//! One record for each decision. It is written when its request ends, however that ends.

use std::sync::Arc;

pub use records::Decision;
use url::Url;

use crate::backlog::Slot;
use crate::refusal::{Reason, Refusal};

const MAX_TEXT_BYTES: usize = 512;

/// Takes each record, on a thread of its own. While it blocks, records queue up, and then requests
/// wait, so nothing passes unrecorded. The broker drops it after its last record.
pub type Log = Arc<dyn Fn(Decision) + Send + Sync>;

/// A record in the making. Dropping it writes it, as `cancelled` unless it was settled.
pub struct Entry {
    pub decision: Decision,
    /// Whether the reply is to carry a checksum.
    pub is_signed: bool,
    /// Until it has one, nothing may be done for the request, and there is nothing to record.
    pub slot: Option<Slot>,
}

/// As much of an agent's text as a record takes.
pub fn clipped(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned()
}

impl Entry {
    pub fn new(via: &str, method: &str) -> Self {
        let decision = Decision {
            verdict: "deny".into(),
            reason: Reason::Cancelled.name(),
            via: via.into(),
            method: clipped(method),
            ..Decision::default()
        };
        Self { decision, is_signed: false, slot: None }
    }

    pub fn aim(&mut self, url: &Url) {
        self.decision.name = url.host_str().map(|host| clipped(host.trim_end_matches('.')));
        self.decision.port = url.port_or_known_default();
        self.decision.path = (self.decision.method != "CONNECT").then(|| clipped(url.path()));
    }

    /// The rules have passed it, whatever happens to it next.
    pub fn allow(&mut self) {
        self.decision.verdict = "allow".into();
    }

    pub fn answered(&mut self, status: u16) {
        (self.decision.reason, self.decision.status) = ("allow_rule".into(), Some(status));
    }

    pub fn refuse(&mut self, Refusal { reason, message }: &Refusal) {
        if reason.is_denial() {
            self.decision.verdict = "deny".into();
        }
        (self.decision.reason, self.decision.message) = (reason.name(), Some(clipped(message)));
        self.decision.status.get_or_insert(reason.status().as_u16());
    }

    /// Writes this hop of a redirect, and becomes the next.
    pub fn follow(&mut self, method: &str, slot: Slot) {
        let mut next = Self::new(&self.decision.via, method);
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
