//! The broker of one profile. The kernel sends it the profile's DNS and connections, and says whose
//! they are. Its controller sends it the rules.
//!
//! The kernel stamps each caller with the revision of the policy that was in force, and the broker
//! judges by that same revision. So names change at the same instant as the kernel's tables.

pub mod datagrams;
pub mod dns;
mod grants;
mod news;
mod orders;
mod revision;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Context;
use enforcer_common::Destination;
use enforcer_common::broker::Caller;
use tokio::sync::watch;

use self::grants::Grants;
pub use self::orders::{Order, State};
use self::revision::Revision;
use crate::dial::{Machine, Rules};
use crate::identity::Identity;
use crate::refusal::{Reason, ReasonExt, Refusal};
use crate::resolver::Resolver;
use crate::tenant::{ActiveTenant, Resources, Tenant};
use crate::{backlog, lock};

/// How long a caller waits for rules that the kernel has, and the broker has not been sent yet.
const RULES_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a workload that has tripped a wire is refused, if no quarantine comes.
const HOLD: Duration = Duration::from_secs(10);
/// How many of a workload's requests may be looking up or connecting.
const DIALS: usize = 256;
/// Past this many workloads, those that have nothing open are forgotten.
const REMEMBERED_WORKLOADS: usize = 256;

/// The kernel's maps, as far as a broker may use them.
pub trait Kernel: Send + Sync {
    /// Who sent what reached the broker from `source`.
    fn caller(&self, source: &Destination) -> io::Result<Option<Caller>>;
    fn quarantined(&self) -> io::Result<BTreeSet<u64>>;
    fn is_quarantined(&self, id: u64) -> io::Result<bool> {
        Ok(self.quarantined()?.contains(&id))
    }
    fn grant(&self, to: SocketAddr, name: &str) -> io::Result<()>;
    fn revoke(&self, to: SocketAddr) -> io::Result<()>;
    fn granted_name(&self, to: SocketAddr) -> io::Result<Option<String>>;
    fn grants(&self) -> io::Result<Vec<(SocketAddr, String)>>;
}

pub struct Profile {
    kernel: Arc<dyn Kernel>,
    pub grants: Grants,
    machine: Arc<Machine>,
    /// Every workload has these limits, and no credential or tool.
    settings: Arc<Tenant>,
    known: watch::Sender<Known>,
    /// Each workload has resources of its own, so that it cannot use up another's.
    workloads: Mutex<HashMap<u64, Arc<Resources>>>,
    writer: backlog::Writer,
    refused: dns::RefusedLately,
    /// Until when each workload that has tripped a wire is refused.
    held: Mutex<HashMap<u64, Instant>>,
}

/// What the controller and the kernel last said.
#[derive(Default)]
struct Known {
    revisions: BTreeMap<u64, Revision>,
    generation: u32,
    anchors: BTreeMap<u64, u64>,
    quarantined: BTreeSet<u64>,
}

impl Known {
    /// `None` while the controller's word is awaited.
    fn rules(&self, caller: &Caller) -> Option<Result<Arc<Rules>, Refusal>> {
        if [caller.anchor, caller.child].iter().any(|id| self.quarantined.contains(id)) {
            return Some(Err(Reason::Quarantine.because("the workload is quarantined")));
        }
        let of = |revision| self.revisions.get(revision).map(|known| Ok(known.rules(caller)));
        let is_ahead = caller.generation.wrapping_sub(self.generation).cast_signed() > 0;
        match self.anchors.get(&caller.anchor) {
            Some(revision) if !is_ahead => of(revision),
            // Attaching a cgroup does not raise the generation.
            _ if is_ahead || caller.generation == self.generation => of(&caller.revision),
            _ => Some(Err(Reason::Revoked.because("the workload no longer has this profile"))),
        }
    }
}

impl Profile {
    pub fn new(
        name: &str,
        kernel: Arc<dyn Kernel>,
        writer: backlog::Writer,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            grants: Grants::load(Arc::clone(&kernel)).context("cannot read its grants")?,
            machine: Machine::new(Resolver::default(), Vec::new()).into(),
            settings: Tenant::new(name, None, &policy::broker::Tenant::default()).into(),
            known: Default::default(),
            workloads: Default::default(),
            refused: Default::default(),
            held: Default::default(),
            kernel,
            writer,
        })
    }

    pub fn caller(&self, key: &Destination) -> Result<Caller, Refusal> {
        let source = key.socket_address();
        let unknown = |cause: &dyn std::fmt::Display| {
            Reason::Unauthenticated
                .because(format!("the kernel does not vouch for {source}{cause}"))
        };
        let found = self.kernel.caller(key);
        found.map_err(|error| unknown(&format!(": {error}")))?.ok_or_else(|| unknown(&""))
    }

    /// The caller's workload, under the rules that hold for it now.
    pub async fn tenant(&self, caller: &Caller) -> Result<ActiveTenant, Refusal> {
        // A release must count at once, and the quarantines are otherwise read on a timer.
        if !self.known.borrow().quarantined.is_empty() {
            self.read_quarantines();
        }
        let mut found = self.known.borrow().rules(caller);
        if found.is_none() {
            let mut known = self.known.subscribe();
            let arrival = known.wait_for(|known| {
                found = known.rules(caller);
                found.is_some()
            });
            let _ = tokio::time::timeout(RULES_TIMEOUT, arrival).await;
        }
        let unknown = || Reason::Unreachable.because("the broker has not been sent the policy");
        let (rules, identity) = (found.ok_or_else(unknown)??, Identity::Kernel(*caller));
        let settings = Arc::clone(&self.settings);
        Ok(ActiveTenant::new(identity, settings, (rules, &self.machine), self.resources(caller)))
    }

    /// Refuses the workload's next requests. The audit quarantines it once it has the record, which the
    /// workload could otherwise outrun.
    pub fn hold(&self, caller: &Caller) {
        let (mut held, now) = (lock(&self.held), Instant::now());
        held.retain(|_, until| now < *until);
        held.insert(caller.workload, now + HOLD);
    }

    pub fn check_hold(&self, caller: &Caller) -> Result<(), Refusal> {
        match lock(&self.held).get(&caller.workload) {
            Some(until) if Instant::now() < *until => {
                Err(Reason::Quarantine.because("the workload has tripped a wire"))
            }
            _ => Ok(()),
        }
    }

    /// Asks the kernel, which may know of a quarantine that the timer has not read yet.
    pub fn is_quarantined(&self, caller: &Caller) -> bool {
        let has = |id| self.kernel.is_quarantined(id).unwrap_or(false);
        has(caller.anchor) || caller.child != caller.anchor && has(caller.child)
    }

    fn resources(&self, caller: &Caller) -> Arc<Resources> {
        let mut workloads = lock(&self.workloads);
        if workloads.len() >= REMEMBERED_WORKLOADS && !workloads.contains_key(&caller.workload) {
            workloads.retain(|_, resources| {
                Arc::strong_count(resources) > 1 || !resources.quota.is_idle()
            });
        }
        let Tenant { concurrency, requests_per_second, .. } = *self.settings;
        let make = || Resources::new(concurrency, DIALS, requests_per_second, &self.writer).into();
        Arc::clone(workloads.entry(caller.workload).or_insert_with(make))
    }

    fn read_quarantines(&self) {
        if let Ok(now) = self.kernel.quarantined() {
            lock(&self.held).retain(|workload, _| !now.contains(workload));
            self.known.send_if_modified(|known| {
                std::mem::replace(&mut known.quarantined, now.clone()) != now
            });
        }
    }
}
