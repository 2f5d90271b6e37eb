//! Repeats `verify`'s proof on a timer, and keeps the daemon's health in step with it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use super::health::Health;
use crate::control::journal::Journal;
use crate::control::tracker::WorkloadEvent;
use crate::control::workloads::{self, Workload};
use crate::verify::{self, Proof};
use linux::cgroup::Root;
use linux::text::printable;
use loader::Store;
use records::PolicyEvent;
use tracing::info;

/// How soon a failed proof is tried again.
const RETRY: Duration = Duration::from_secs(1);

pub struct Prover(SyncSender<()>);

impl Prover {
    pub fn start(
        store: &Arc<Store>,
        root: &Root,
        journal: &Journal,
        health: &Arc<Health>,
        every: Duration,
    ) -> Result<Self> {
        let (sender, requests) = mpsc::sync_channel(1);
        if every.is_zero() {
            health.update(|state| state.ready = true);
            return Ok(Self(sender));
        }
        let (store, root, journal, health) =
            (store.clone(), root.clone(), journal.clone(), health.clone());
        let mut failing = BTreeSet::new();
        let mut round = move || {
            let mut is_confined = false;
            let unproven = match failures(&store, &root, &mut is_confined) {
                Ok(failures) => {
                    let ids = failures.iter().map(|(it, _)| it.cgroup.id).collect();
                    let known = std::mem::replace(&mut failing, ids);
                    let report = |(it, cause): (Workload, String)| {
                        let line =
                            format!("cannot prove {}: {cause}", printable(&it.cgroup.label()));
                        if !known.contains(&it.cgroup.id) {
                            info!("{line}");
                            journal.workload(WorkloadEvent {
                                event: PolicyEvent::ProofFailed,
                                cgroup: it.cgroup,
                                profile: Some(it.profile),
                                message: Some(cause),
                            });
                        }
                        line
                    };
                    failures.into_iter().map(report).collect()
                }
                Err(error) => vec![format!("cannot read the kernel's state: {error:#}")],
            };
            let proven = unproven.is_empty();
            health.update(|state| {
                state.unproven = unproven;
                // Without its broker a workload only reaches less, and a restart would not help it.
                state.ready |= is_confined;
                state.proven_at = proven.then(jiff::Timestamp::now).or(state.proven_at);
            });
            if proven { every } else { RETRY.min(every) }
        };
        thread::Builder::new().name("prover".into()).spawn(move || {
            while requests.recv_timeout(round()) != Err(RecvTimeoutError::Disconnected) {}
        })?;
        Ok(Self(sender))
    }

    pub fn prove_now(&self) {
        // If one is waiting already, that will do.
        let _ = self.0.try_send(());
    }
}

/// Each anchor is proven once. Its programs run for all of its children alike. `is_confined` is set
/// unless the kernel's part of a proof fails.
fn failures(store: &Store, root: &Root, is_confined: &mut bool) -> Result<Vec<(Workload, String)>> {
    let anchors = workloads::anchors(store, &store.observe_fast(root)?)?;
    *is_confined = true;
    // One that is being attached or repaired just now is the controller's to report.
    let attempt = |anchor: Workload| match verify::prove(store, &anchor) {
        Proof::Failed(cause) => {
            *is_confined = false;
            Some((anchor, cause))
        }
        Proof::BrokerFailed(cause) => Some((anchor, cause)),
        Proof::Proven { .. } | Proof::Skipped(_) => None,
    };
    Ok(anchors.into_iter().filter(|anchor| anchor.whole).filter_map(attempt).collect())
}
