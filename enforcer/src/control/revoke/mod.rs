//! Aborts the flows that the policy no longer allows, so that their owners get an error.
//!
//! The backstop has stopped them already, but TCP would hang on for minutes. So a flow that is
//! missed here stays stopped, while one aborted by mistake is an outage: in doubt, it is left.
//!
//! [`scan`] and [`datagrams`] read the host, [`decide`] picks the sockets, and this file aborts them.

mod coverage;
mod datagrams;
mod decide;
mod outcomes;
mod scan;
#[cfg(test)]
mod tests;

use std::io;

use anyhow::{Context, Result};
use enforcer_common::broker::BrokerAddress;
use enforcer_common::flow::InForce;
use enforcer_common::table::TableId;
use enforcer_common::{Decision, Destination, Facts, TCP, UDP};
use linux::sockets::{Diag, Socket};
use loader::{Observed, PolicyMaps, SocketStates, Store};

use self::coverage::Coverage;
use self::decide::Policies;
use self::outcomes::Outcomes;
pub use self::outcomes::Revoked;
use self::scan::{Members, Scan};

const UNPRIVILEGED: &str = "it has a process in another network namespace; `--enter-namespaces` \
                            on the daemon lets it abort them";
const REWRITTEN: &str = "another tool's hook may have rewritten a UDP socket's address; \
                         `--enter-namespaces` on the daemon lets it read what was asked for";
const UNSEEN: &str = "it has a process outside this PID namespace, whose network namespace cannot \
                      be told; run `enforcer` in the host's PID namespace";

/// `observed` says only where the anchors are. What they enforce is read afresh.
pub fn revoke(store: &Store, observed: &Observed) -> Result<Vec<Revoked>> {
    let scan = Scan::read(store, observed).context("cannot list the covered cgroups")?;
    let states = SocketStates::open(store.dir()).context("cannot read the sockets' state")?;
    let revoker = Revoker { maps: store.policy_maps(), states, coverage: &scan.coverage };
    let mut outcomes = Outcomes::default();
    outcomes.add_unjudged(&scan.unseen, UNSEEN);
    for (workload, error) in &scan.unread {
        outcomes.add_unjudged([workload], &format!("cannot read one of its cgroups: {error}"));
    }
    for (namespace, members) in &scan.namespaces {
        let aborted = namespace.diag(&members.threads).and_then(|diag| match diag {
            Some(diag) => revoker.abort_denied(&diag, members, &mut outcomes),
            None => Ok(()),
        });
        match aborted {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && members.is_foreign => {
                outcomes.add_unjudged(&members.workloads, UNPRIVILEGED);
            }
            Err(error) => outcomes.add_unjudged(&members.workloads, &cannot_list(&error)),
            Ok(()) => {}
        }
    }
    let profile_of =
        |revision| Ok(store.metadata().revision(revision)?.unwrap_or_default().profile);
    Ok(outcomes.into_list(&scan.coverage, profile_of)?)
}

fn cannot_list(error: &io::Error) -> String {
    format!("cannot list its sockets: {error}")
}

struct Revoker<'a> {
    maps: &'a PolicyMaps,
    states: SocketStates,
    coverage: &'a Coverage,
}

impl Policies for Revoker<'_> {
    fn in_force(&self, anchor: u64) -> io::Result<Option<InForce>> {
        self.maps.in_force(anchor)
    }

    fn judge(&self, table: TableId, asked: &Destination, facts: Facts) -> io::Result<Decision> {
        self.maps.judge(table, asked, facts)
    }

    fn recent_broker(&self, cookie: u64) -> io::Result<Option<Destination>> {
        self.states.recent(cookie)
    }

    fn own_broker(&self, profile: u32) -> io::Result<Option<BrokerAddress>> {
        self.states.own_broker(profile)
    }
}

impl Revoker<'_> {
    fn abort_denied(
        &self,
        diag: &Diag,
        members: &Members,
        outcomes: &mut Outcomes,
    ) -> io::Result<()> {
        for protocol in [TCP, UDP] {
            // Each protocol has a kernel module of its own, so one may fail and the other work.
            match self.list(diag, protocol, outcomes) {
                Ok(sockets) => self.abort_among(&sockets, diag, protocol, outcomes)?,
                Err(error) => outcomes.add_unjudged(&members.workloads, &cannot_list(&error)),
            }
        }
        Ok(())
    }

    /// Lists the sockets that can be judged, and reports each workload that has others.
    fn list(&self, diag: &Diag, protocol: u8, outcomes: &mut Outcomes) -> io::Result<Vec<Socket>> {
        if protocol == TCP {
            return diag.list(TCP, Some(self.states.storage()));
        }
        let (sockets, unknown) =
            datagrams::with_storage(diag.list(UDP, None)?, self.coverage, &self.states);
        outcomes.add_unjudged(&unknown, REWRITTEN);
        Ok(sockets)
    }

    fn abort_among(
        &self,
        sockets: &[Socket],
        diag: &Diag,
        protocol: u8,
        outcomes: &mut Outcomes,
    ) -> io::Result<()> {
        let mut not_found = Vec::new();
        for denied in decide::denied(sockets, self.coverage, self)? {
            match diag.abort(denied.socket) {
                Ok(true) => outcomes.add_flow(&denied, None),
                Ok(false) => not_found.push(denied),
                Err(error) => outcomes.add_flow(&denied, Some(error.to_string())),
            }
        }
        // Most of these have just closed. But the kernel finds a socket as it would for an arriving
        // packet, and so finds only one of those that share both addresses.
        if !not_found.is_empty() {
            for denied in decide::still_connected(not_found, &diag.list(protocol, None)?) {
                outcomes.add_flow(&denied, Some("another socket has the same addresses".into()));
            }
        }
        Ok(())
    }
}
