//! Feeds captured packets to the DNS auditor, in step with the decisions, and counts what it finds.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use enforcer_common::Class;
use enforcer_common::event::Capture;
use policy::{Classifier, Policy};

use crate::dns::{Auditor, Counts, Finding, RebindingKind, Rules};
use loader::{Captures, Store};

/// More than the ring buffer holds, so that a flood cannot make one call endless.
const MAX_PACKETS: usize = 8192;

/// The DNS audit's totals, for the metrics.
#[derive(Default)]
pub struct DnsTotals(Mutex<Totals>);

#[derive(Clone, Default)]
pub struct Totals {
    pub counts: Counts,
    /// Packets that found no room in the kernel's buffer.
    pub dropped: u64,
    pub rebindings: BTreeMap<(String, RebindingKind), u64>,
}

impl DnsTotals {
    pub fn lock(&self) -> MutexGuard<'_, Totals> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Lookups {
    pub auditor: Auditor,
    store: Arc<Store>,
    captures: Captures,
    /// A packet that was taken, and is newer than the decisions read so far.
    ahead: Option<(Capture, Vec<u8>)>,
    /// By revision.
    sites: HashMap<u64, Site>,
}

/// What one revision of the policy counts as internal.
struct Site {
    classifier: Classifier,
    domains: Vec<String>,
    store: Arc<Store>,
}

impl Lookups {
    pub fn open(store: &Arc<Store>) -> Result<Self> {
        let (auditor, sites) = Default::default();
        Ok(Self {
            auditor,
            store: Arc::clone(store),
            captures: Captures::open(store)?,
            ahead: None,
            sites,
        })
    }

    /// Audits every packet up to a time. An answer is queued before its process can read it, so
    /// calling this with a decision's time brings in the answer that led to it.
    pub fn catch_up(&mut self, time: u64) -> Vec<Finding> {
        let mut findings = Vec::new();
        for _ in 0..MAX_PACKETS {
            self.ahead = self.ahead.take().or_else(|| self.captures.next());
            let Some((capture, bytes)) = self.ahead.take_if(|(it, _)| it.time <= time) else {
                break;
            };
            if self.sites.len() > 1024 {
                self.sites.clear();
            }
            let site = self.sites.entry(capture.revision);
            let site = site.or_insert_with(|| Site::read(&self.store, capture.revision));
            findings.extend(self.auditor.see(&capture, &bytes, site));
        }
        findings
    }
}

impl Site {
    fn read(store: &Arc<Store>, revision: u64) -> Self {
        let revision = store.metadata().revision(revision).ok().flatten().unwrap_or_default();
        let policy = Policy {
            internal_networks: revision.internal_networks,
            nat64_prefixes: revision.nat64_prefixes,
            ..Policy::default()
        };
        let domains = [revision.internal_domains, vec!["localhost".into()]].concat();
        Self { classifier: Classifier::new(&policy), domains, store: Arc::clone(store) }
    }
}

impl Rules for Site {
    fn classify(&self, address: IpAddr) -> Class {
        let judged = self.classifier.judged_as(address);
        self.classifier.classify(
            address,
            self.store.policy_maps().is_host(judged).then_some(judged).as_slice(),
        )
    }

    fn is_internal(&self, name: &str) -> bool {
        let is_under = |domain: &String| {
            name.strip_suffix(domain.as_str())
                .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        self.domains.iter().any(is_under)
    }
}
