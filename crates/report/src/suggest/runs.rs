//! Tells the commands under `enforcer run` from the brokers that `run` started for them.
//!
//! Such a broker is a run of its own, and writes to its command's log. What it reached is its own
//! doing, and must not be granted to the command. Records come in any order and not all of them
//! name a process, so a run is judged only once the whole log has been read.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};

use super::Habits;
use crate::line::{Kind, Line};
use crate::tally::fingerprint;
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
    pub habits: Habits,
    has_broker_account: bool,
    /// Whether it did anything but answer callers on loopback, which is all that shows of a broker
    /// that refused every request.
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
    line.uid == Some(BROKER_UID) && line.is_from_run()
}

/// Whether a record could be of an attempt to reach the bundled broker.
pub fn is_to_loopback_broker(line: &Line) -> bool {
    line.reason == "broker" && is_with_loopback(line)
}

fn is_with_loopback(line: &Line) -> bool {
    line.address == Some(Ipv4Addr::LOCALHOST.into())
}

impl Runs {
    /// Takes note of a record from a run. `None` if there is no room for another run.
    pub fn note(&mut self, line: &Line) -> Option<(RunId, &mut Run)> {
        let id = RunId(fingerprint((&line.host, &line.profile, &line.workload)));
        if self.runs.len() == MAX_RUNS && !self.runs.contains_key(&id) {
            self.capped = true;
            return None;
        }
        let new = || Run { profile: Name::new(&line.profile), ..Run::default() };
        let run = self.runs.entry(id).or_insert_with(new);
        let is_reply = line.reason == "inbound" && is_with_loopback(line);
        run.has_broker_account |= is_brokers_own(line);
        run.has_other_activity |= !is_reply && line.kind != Kind::Lost;
        run.made_requests |= line.kind == Kind::Request;
        self.has_requests |= run.made_requests;
        if is_to_loopback_broker(line) {
            run.loopback_broker_port = run.loopback_broker_port.max(line.port);
        }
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
