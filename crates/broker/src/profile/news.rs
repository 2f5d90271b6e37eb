//! Keeps a profile up to date with its controller's orders, and with the kernel's quarantines.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use policy::broker::Limits;
use policy::{HostJudge, HostPolicy};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::sync::watch;

use super::{Order, Profile, State};
use crate::dial::Rules;
use crate::lock;

/// How soon a quarantine ends the broker's side of a connection. It needs no controller for that.
const QUARANTINE_INTERVAL: Duration = Duration::from_millis(200);

impl Profile {
    /// Marks `changes` whenever the rules or the quarantines have changed. It never returns.
    pub async fn follow_changes(&self, changes: watch::Sender<()>) {
        let mut known = self.known.subscribe();
        loop {
            match tokio::time::timeout(QUARANTINE_INTERVAL, known.changed()).await {
                Ok(_) => changes.send_replace(()),
                Err(_) => self.read_quarantines(),
            }
        }
    }

    pub fn learn(&self, order: Order, owns_grants: bool) -> Result<()> {
        let update_grants = || if owns_grants { update_grants(self) } else { Ok(()) };
        match order {
            Order::Rules { revision, policy, authorities } => {
                let hosts = HostJudge::new(HostPolicy::clone(&policy))?;
                let roots =
                    CertificateDer::pem_slice_iter(authorities.as_bytes()).flatten().collect();
                let rules = Arc::new(Rules::new(hosts, Vec::new(), roots, Limits::default()));
                self.known.send_modify(|known| drop(known.revisions.insert(revision, rules)));
                update_grants()
            }
            Order::Resolver(config) => {
                self.machine.resolver.configure(config);
                update_grants()
            }
            Order::State(State { generation, anchors, host, proxies }) => {
                (*lock(&self.machine.own), *lock(&self.machine.proxies)) = (host.into(), proxies);
                let mut has_dropped_rules = false;
                self.known.send_modify(|known| {
                    let before = known.revisions.len();
                    known.revisions.retain(|id, _| anchors.values().any(|used| used == id));
                    has_dropped_rules = known.revisions.len() < before;
                    (known.generation, known.anchors) = (generation, anchors);
                });
                if has_dropped_rules || self.grants.is_unchecked() {
                    update_grants()
                } else {
                    Ok(())
                }
            }
            Order::Drain | Order::Stop => Ok(()),
        }
    }
}

fn update_grants(Profile { known, grants, machine, .. }: &Profile) -> Result<()> {
    let (rules, has_state) = {
        let known = known.borrow();
        (Vec::from_iter(known.revisions.values().cloned()), known.generation != 0)
    };
    // Until the first state has come, there may be more revisions whose grants must stay.
    if has_state {
        grants.update(&rules, machine).context("cannot write its grants")
    } else {
        Ok(())
    }
}
