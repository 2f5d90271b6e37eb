//! Counts what became of the denied flows, by workload and destination.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::{fmt, io};

use enforcer_common::TCP;
use linux::text::printable;
use serde::{Deserialize, Serialize};

use super::coverage::{Coverage, WorkloadRef};
use super::decide::Denied;

/// The flows of one workload to one destination that had the same outcome.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Revoked {
    /// The id of the workload's cgroup, and its path.
    pub workload: (u64, String),
    pub profile: String,
    /// The address and the protocol. `None` if the workload's sockets could not be listed or judged.
    /// The count is then zero.
    pub destination: Option<(SocketAddr, u8)>,
    pub count: u64,
    /// Why they were not aborted. They are stopped all the same.
    pub failure: Option<String>,
}

impl fmt::Display for Revoked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", printable(&self.workload.1))?;
        if let Some((to, protocol)) = self.destination {
            let done = if self.failure.is_some() { "stopped" } else { "aborted" };
            let protocol = if protocol == TCP { "tcp" } else { "udp" };
            let flows = if self.count == 1 { "flow" } else { "flows" };
            write!(f, "{done} {} {protocol} {flows} to {to}", self.count)?;
        }
        match (&self.failure, self.destination) {
            (Some(failure), Some(_)) => write!(f, ", but could not abort: {failure}"),
            (Some(failure), None) => f.write_str(failure),
            (None, _) => Ok(()),
        }
    }
}

#[derive(Eq, Ord, PartialEq, PartialOrd)]
struct Group {
    workload: WorkloadRef,
    /// The address and the protocol.
    destination: Option<(SocketAddr, u8)>,
    failure: Option<String>,
}

#[derive(Default)]
pub struct Outcomes(BTreeMap<Group, u64>);

impl Outcomes {
    /// Counts a flow that was aborted, or with a `failure` one that could not be.
    pub fn add_flow(
        &mut self,
        &Denied { workload, asked, .. }: &Denied<'_>,
        failure: Option<String>,
    ) {
        let destination = Some((asked.socket_address(), asked.protocol));
        *self.0.entry(Group { workload, destination, failure }).or_default() += 1;
    }

    /// Reports workloads with sockets that could not be listed or judged.
    pub fn add_unjudged<'a>(
        &mut self,
        workloads: impl IntoIterator<Item = &'a WorkloadRef>,
        cause: &str,
    ) {
        for &workload in workloads {
            let failure = Some(format!("any revoked flow is stopped but not aborted: {cause}"));
            self.0.insert(Group { workload, destination: None, failure }, 0);
        }
    }

    /// `profile_of` gives the name of a revision's profile.
    pub fn into_list(
        self,
        coverage: &Coverage,
        profile_of: impl Fn(u64) -> io::Result<String>,
    ) -> io::Result<Vec<Revoked>> {
        let describe = |(group, count): (Group, u64)| {
            let (cgroup, binding) = coverage.workload(group.workload);
            Ok(Revoked {
                workload: (cgroup.id, cgroup.label()),
                profile: profile_of(binding.revision)?,
                destination: group.destination,
                count,
                failure: group.failure,
            })
        };
        self.0.into_iter().map(describe).collect()
    }
}
