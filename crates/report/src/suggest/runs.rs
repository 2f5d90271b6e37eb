//! Tells the commands under `enforcer run` from the brokers that `run` started for them.
//!
//! Such a broker has a cgroup like a run's, and shares its command's log. What it reached is its own
//! doing, and must not be granted to the command. Records come in any order and not all of them
//! name a process, so a run is judged only once the whole log has been read.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};

use enforcer_common::Reason;

use super::Activity;
use crate::counters::fingerprint;
use crate::line::Line;
use crate::words::Name;

pub const MAX_RUNS: usize = 32_768;
/// The account and the profile that `run` gives its broker. Logs outlast releases, so these values
/// must stay known here even if `run` changes its own.
const BROKER_UID: u32 = 65_533;
const BROKER_PROFILE: &str = "run";

#[derive(Clone, Copy, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct RunId(u64);

#[derive(Default)]
pub struct Run {
    pub profile: Name,
    pub activity: Activity,
    has_broker_account: bool,
    /// Whether it did anything but answer callers on loopback. A broker that refused every request
    /// does nothing else.
    has_other_activity: bool,
    made_requests: bool,
    /// The highest port among its brokers on loopback. The bundled one's is from the ephemeral range.
    loopback_broker_port: Option<u16>,
}

#[derive(Default)]
pub struct Runs {
    runs: HashMap<RunId, Run>,
    has_requests: bool,
    pub capped: bool,
}

pub fn is_brokers_own(line: &Line) -> bool {
    let uid = line.connection().and_then(|(connection, _)| connection.uid);
    uid == Some(BROKER_UID) && line.is_from_run()
}

/// The port, if the record could be of an attempt to reach the bundled broker.
pub fn loopback_broker_port(line: &Line) -> Option<u16> {
    loopback_port(line, Reason::BROKER)
}

/// The port of a connection with 127.0.0.1, if it was decided for this reason.
fn loopback_port(line: &Line, reason: Reason) -> Option<u16> {
    let (connection, _) = line.connection()?;
    let target = connection.target()?;
    (connection.reason == reason && target.ip() == Ipv4Addr::LOCALHOST).then_some(target.port())
}

impl Runs {
    /// Takes note of a record from a run. `None` if there is no room for another run.
    pub fn note(&mut self, line: &Line) -> Option<(RunId, &mut Run)> {
        let id = RunId(fingerprint((&line.host, line.profile(), line.workload())));
        if self.runs.len() == MAX_RUNS && !self.runs.contains_key(&id) {
            self.capped = true;
            return None;
        }
        let new = || Run { profile: Name::new(line.profile()), ..Run::default() };
        let run = self.runs.entry(id).or_insert_with(new);
        let is_reply = loopback_port(line, Reason::INBOUND).is_some();
        run.has_broker_account |= is_brokers_own(line);
        run.has_other_activity |= !is_reply && !line.is_loss();
        run.made_requests |= line.request().is_some();
        self.has_requests |= run.made_requests;
        run.loopback_broker_port = run.loopback_broker_port.max(loopback_broker_port(line));
        Some((id, run))
    }

    pub fn commands(&self) -> impl Iterator<Item = &Run> {
        self.runs.values().filter(|run| !self.is_broker(run))
    }

    /// Whether a run's use of a destination is one that its command would need again. The bundled
    /// broker's port is not: the next run has another.
    pub fn needs(&self, id: RunId, target: SocketAddr) -> bool {
        self.runs.get(&id).is_some_and(|run| {
            let port = run.loopback_broker_port.filter(|_| run.made_requests);
            let bundled = port.map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
            !self.is_broker(run) && bundled != Some(target)
        })
    }

    fn is_broker(&self, run: &Run) -> bool {
        let only_answered = self.has_requests && !run.has_other_activity;
        run.has_broker_account || only_answered && run.profile.verbatim() == Some(BROKER_PROFILE)
    }
}
