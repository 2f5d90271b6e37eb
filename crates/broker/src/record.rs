//! Builds the record of each request. The record is written when the request ends, however it ends.

use std::sync::Arc;

use enforcer_common::Verdict;
pub use records::Decision;
use records::{BrokerEvent, CallerIds, Carried, Via};
use url::{Host, Url};

use crate::backlog::Slot;
use crate::decide::Target;
use crate::findings::Findings;
use crate::identity::Identity;
use crate::lease::Lease;
use crate::refusal::{Reason, ReasonExt, Refusal};
use crate::socket::Reset;
use crate::traffic::{Announcement, Traffic};
use crate::upload::Progress;

const MAX_TEXT_BYTES: usize = 512;

/// Takes each record, on a thread of its own. While it blocks, records queue up, and then requests
/// wait, so nothing passes unrecorded. The broker drops it after its last record.
pub type Log = Arc<dyn Fn(Decision) + Send + Sync>;
/// As [`Log`], and it takes the opening of each tunnel too.
pub type EventLog = Arc<dyn Fn(BrokerEvent) + Send + Sync>;

/// The record of a request in progress. Dropping the entry ends the record, with the reason
/// `cancelled` unless the request was answered or refused. Its [`Traffic`] then writes it.
pub struct Entry {
    via: Via,
    pub decision: Decision,
    /// Whether the reply is to carry a checksum.
    pub is_signed: bool,
    /// The record's place in the log's queue. No work may be done for a request that has none yet.
    pub slot: Option<Slot>,
    pub lease: Option<Lease>,
    /// That of the client's connection.
    pub reset: Reset,
    /// If the profile has secrets.
    pub findings: Option<Findings>,
    /// If the profile has tripwires. It is called before the client hears of the denial.
    pub on_denial: Option<OnDenial>,
    pub traffic: Arc<Traffic>,
    /// Once a request has been sent.
    pub upload: Option<Progress>,
    caller: Option<CallerIds>,
    /// Why it would have been refused, but for learn or audit mode.
    would_deny: Option<Refusal>,
}

pub type OnDenial = Box<dyn Fn(&Decision) + Send + Sync>;

pub fn requests_only(log: Log) -> EventLog {
    Arc::new(move |event| {
        if let BrokerEvent::Request(decision) = event {
            log(*decision);
        }
    })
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
        Self {
            via,
            decision,
            is_signed: false,
            slot: None,
            lease: None,
            reset: Reset::default(),
            findings: None,
            on_denial: None,
            traffic: Traffic::start(),
            upload: None,
            caller: None,
            would_deny: None,
        }
    }

    pub fn name_caller(&mut self, identity: &Identity) {
        match identity {
            Identity::Token { instance, .. } => self.decision.instance.clone_from(instance),
            Identity::Kernel(caller) => self.caller = Some(caller.into()),
        }
    }

    pub fn aim_at(&mut self, host: &Host, port: u16) {
        (self.decision.name, self.decision.port) = (Some(host.to_string()), Some(port));
    }

    pub fn aim(&mut self, url: &Url) {
        self.findings.iter().for_each(|findings| findings.search(url.as_str().as_bytes()));
        self.decision.name = url.host_str().map(|host| clipped(host.trim_end_matches('.')));
        self.decision.port = url.port_or_known_default();
        self.decision.path = (self.decision.method != "CONNECT").then(|| clipped(url.path()));
        let carries = if url.scheme() == "http" { Carried::Http } else { Carried::Tls };
        self.decision.carries = Some(carries.into());
    }

    /// Notes that the rules allow the request, even if it fails later.
    pub fn allow(&mut self) {
        self.decision.verdict = Verdict::ALLOW.into();
    }

    /// As [`Self::allow`], for a site. Call it again once the address is known.
    pub fn permit(&mut self, target: &Target) {
        self.would_deny.clone_from(&target.would_deny);
        let verdict = if self.would_deny.is_some() { Verdict::WOULD_DENY } else { Verdict::ALLOW };
        self.decision.verdict = verdict.into();
        self.decision.carries = Some(Carried::from(target.wire).into());
        // A tool has a rule of its own.
        if let Some(lease) = self.lease.as_ref().filter(|_| self.via != Via::Tool) {
            lease.permit((target.ask.clone(), self.decision.address));
        }
    }

    pub fn answered(&mut self, status: u16) {
        let (reason, message) = self.why_it_passes();
        (self.decision.reason, self.decision.message) = (reason.into(), message);
        self.decision.status = Some(status);
    }

    fn why_it_passes(&self) -> (Reason, Option<String>) {
        self.would_deny
            .clone()
            .map_or((Reason::AllowRule, None), |why| (why.reason, Some(why.message)))
    }

    /// Writes the `tunnel_opened` record, unless it has been written.
    pub fn announce(&self) {
        if let Some(announcement) = self.announcement() {
            self.traffic.announce(announcement);
        }
    }

    /// That record as it would be now. It has no counts, so that a sum over a log has each byte once.
    pub fn announcement(&self) -> Option<Announcement> {
        let announcer = self.slot.as_ref().filter(|_| !self.traffic.is_announced())?.announcer()?;
        let (reason, message) = self.why_it_passes();
        let decision =
            Decision { reason: reason.into(), message, bytes: 0, ..self.decision.clone() };
        Some(Announcement(announcer, self.caller.clone(), decision))
    }

    /// Leaves no record.
    pub fn discard(mut self) {
        self.slot = None;
    }

    pub fn refuse(&mut self, Refusal { reason, message }: &Refusal) {
        if *reason == Reason::Cancelled && self.decision.status.is_some() {
            self.decision.message.get_or_insert(clipped(message));
            return;
        }
        if reason.is_denial() {
            self.decision.verdict = Verdict::DENY.into();
        }
        (self.decision.reason, self.decision.message) = ((*reason).into(), Some(clipped(message)));
        self.decision.status.get_or_insert(reason.status().as_u16());
        if reason.is_denial() && *reason != Reason::Quarantine {
            self.on_denial.iter().for_each(|on_denial| on_denial(&self.decision));
        }
    }

    /// Writes the record of this hop of a redirect, and starts the next hop's.
    pub fn follow(&mut self, method: &str, slot: Slot) {
        let mut next = Self::new(self.via, method);
        let Decision { tenant, instance, tool, .. } = self.decision.clone();
        (next.decision.tenant, next.decision.instance, next.decision.tool) =
            (tenant, instance, tool);
        (next.is_signed, next.slot) = (self.is_signed, Some(slot));
        (next.lease, next.caller) = (self.lease.take(), self.caller.clone());
        next.on_denial = self.on_denial.take();
        next.findings.clone_from(&self.findings);
        *self = next;
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        if let Some(cause) = self.lease.as_ref().and_then(Lease::take_cause) {
            self.reset.arm();
            (self.decision.reason, self.decision.message) =
                (cause.reason.into(), Some(cause.message));
        }
        if let Some(findings) = &self.findings {
            self.decision.name.iter().for_each(|name| findings.search(name.as_bytes()));
            findings.fill_in(&mut self.decision);
        }
        if let Some(slot) = self.slot.take() {
            self.traffic.finish(slot, self.caller.take(), std::mem::take(&mut self.decision));
        }
    }
}
