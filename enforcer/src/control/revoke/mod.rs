//! Aborts the flows that the policy no longer allows, so that their owners get an error.
//!
//! The backstop has stopped them already, but TCP would hang on for minutes. So a flow that is
//! missed here stays stopped, while one aborted by mistake is an outage: in doubt, it is left.

mod coverage;
mod datagrams;
mod judgement;

use std::collections::{BTreeMap, HashSet};
use std::{fmt, io};

use anyhow::{Context, Result};
use enforcer_common::{Destination, TCP, UDP};

use self::coverage::{Coverage, WorkloadRef};
use self::judgement::Judge;
use linux::cgroup::Cgroup;
use linux::sockets::{Diag, Socket};
use linux::text::printable;
use loader::{Observed, Store};

const UNPRIVILEGED: &str = "it has a process in another network namespace; `--enter-namespaces` \
                            on the daemon lets it abort them";
const REWRITTEN: &str = "another tool's hook may have rewritten a UDP socket's address; \
                         `--enter-namespaces` on the daemon lets it read what was asked for";
const UNSEEN: &str = "it has a process outside this PID namespace, whose network namespace cannot \
                      be told; run `enforcer` in the host's PID namespace";

/// The flows of one workload to one destination that met the same end.
#[derive(Clone, Debug)]
pub struct Revoked {
    pub workload: Cgroup,
    pub profile: String,
    /// `None` if the workload's sockets could not be listed or judged. The count is then zero.
    pub destination: Option<Destination>,
    pub count: u64,
    /// Why they were not aborted. They are stopped all the same.
    pub failure: Option<String>,
}

impl fmt::Display for Revoked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", printable(&self.workload.label()))?;
        if let Some(to) = self.destination {
            let done = if self.failure.is_some() { "stopped" } else { "aborted" };
            let protocol = if to.protocol == TCP { "tcp" } else { "udp" };
            let flows = if self.count == 1 { "flow" } else { "flows" };
            write!(f, "{done} {} {protocol} {flows} to {}", self.count, to.socket_address())?;
        }
        match (&self.failure, self.destination) {
            (Some(failure), Some(_)) => write!(f, ", but could not abort: {failure}"),
            (Some(failure), None) => f.write_str(failure),
            (None, _) => Ok(()),
        }
    }
}

/// `observed` says only where the anchors are. What they enforce is read afresh.
pub fn revoke(store: &Store, observed: &Observed) -> Result<Vec<Revoked>> {
    let coverage = Coverage::read(store, observed).context("cannot list the covered cgroups")?;
    let judge = Judge::new(store, &coverage).context("cannot read the notes on sockets")?;
    let mut outcomes = Outcomes::default();
    outcomes.unlisted(&coverage.unseen, UNSEEN);
    for (seat, error) in &coverage.unread {
        outcomes.unlisted([seat], &format!("cannot read one of its cgroups: {error}"));
    }
    for (namespace, tenants) in &coverage.namespaces {
        let listed = namespace.diag(&tenants.threads).and_then(|diag| match diag {
            Some(diag) => abort_denied(&diag, &judge, &tenants.seats, &mut outcomes),
            None => Ok(()),
        });
        match listed {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && tenants.elsewhere => {
                outcomes.unlisted(&tenants.seats, UNPRIVILEGED);
            }
            Err(error) => outcomes.unlisted(&tenants.seats, &cannot_list(&error)),
            Ok(()) => {}
        }
    }
    outcomes.into_list(store, &coverage)
}

fn cannot_list(error: &io::Error) -> String {
    format!("cannot list its sockets: {error}")
}

fn abort_denied<'a>(
    diag: &Diag,
    judge: &Judge<'_>,
    tenants: impl IntoIterator<Item = &'a WorkloadRef> + Copy,
    outcomes: &mut Outcomes,
) -> io::Result<()> {
    for protocol in [TCP, UDP] {
        // Each protocol has a kernel module of its own.
        let sockets = match judge.list(diag, protocol) {
            Ok((sockets, unknown)) => {
                outcomes.unlisted(&unknown, REWRITTEN);
                sockets
            }
            Err(error) => {
                outcomes.unlisted(tenants, &cannot_list(&error));
                continue;
            }
        };
        let mut missed = Vec::new();
        for (socket, seat, asked) in judge.denied(&sockets)? {
            match diag.abort(socket) {
                Ok(true) => outcomes.flow(seat, asked, None),
                Ok(false) => missed.push((socket, seat, asked)),
                Err(error) => outcomes.flow(seat, asked, Some(error.to_string())),
            }
        }
        // Most have just closed. But the kernel finds a socket as it would for an arriving packet,
        // and so finds only one of those that share both addresses.
        if !missed.is_empty() {
            let flow = |socket: &Socket| (socket.cookie, socket.peer);
            let now = diag.list(protocol, None)?;
            let left: HashSet<_> = now.iter().filter(|it| it.is_connected()).map(flow).collect();
            for (_, seat, asked) in missed.iter().filter(|it| left.contains(&flow(it.0))) {
                outcomes.flow(*seat, *asked, Some("another socket has the same addresses".into()));
            }
        }
    }
    Ok(())
}

type Flow = (std::net::SocketAddr, u8);

#[derive(Default)]
struct Outcomes(BTreeMap<(WorkloadRef, Option<Flow>, Option<String>), u64>);

impl Outcomes {
    fn flow(&mut self, seat: WorkloadRef, to: Destination, failure: Option<String>) {
        *self.0.entry((seat, Some((to.socket_address(), to.protocol)), failure)).or_default() += 1;
    }

    fn unlisted<'a>(&mut self, seats: impl IntoIterator<Item = &'a WorkloadRef>, cause: &str) {
        for &seat in seats {
            let failure = format!("any revoked flow is stopped but not aborted: {cause}");
            self.0.insert((seat, None, Some(failure)), 0);
        }
    }

    fn into_list(self, store: &Store, coverage: &Coverage) -> Result<Vec<Revoked>> {
        let mut list = Vec::new();
        for ((seat, flow, failure), count) in self.0 {
            let (workload, binding) = coverage.workload(seat);
            list.push(Revoked {
                workload: workload.clone(),
                profile: store.revision(binding.revision)?.unwrap_or_default().profile,
                destination: flow.map(|(address, protocol)| Destination::of(address, protocol)),
                count,
                failure,
            });
        }
        Ok(list)
    }
}
