//! Tells the commands under `enforcer run` from their brokers, in the logs of earlier releases.
//!
//! There a broker has a cgroup and a profile like a run's, in its command's log. What it reached is its own
//! doing, and must not be granted to the command. Records come in any order and not all of them
//! name a process, so a run is judged only once the whole log has been read.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use enforcer_common::Reason;

use super::Activity;
use crate::counters::fingerprint;
use crate::line::Line;
use crate::words::Name;

pub const MAX_RUNS: usize = 32_768;
/// The profile that those releases gave the broker.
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
}

#[derive(Default)]
pub struct Runs {
    runs: HashMap<RunId, Run>,
    has_requests: bool,
    pub capped: bool,
}

fn is_reply_on_loopback(line: &Line) -> bool {
    line.connection().is_some_and(|(connection, _)| {
        connection.reason == Reason::INBOUND
            && connection.address == Some(Ipv4Addr::LOCALHOST.into())
    })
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
        run.has_broker_account |= line.has_broker_account();
        run.has_other_activity |= !is_reply_on_loopback(line) && !line.is_loss();
        self.has_requests |= line.request().is_some();
        Some((id, run))
    }

    pub fn commands(&self) -> impl Iterator<Item = &Run> {
        self.runs.values().filter(|run| !self.is_broker(run))
    }

    pub fn is_command(&self, id: RunId) -> bool {
        self.runs.get(&id).is_some_and(|run| !self.is_broker(run))
    }

    fn is_broker(&self, run: &Run) -> bool {
        let only_answered = self.has_requests && !run.has_other_activity;
        run.has_broker_account || only_answered && run.profile.verbatim() == Some(BROKER_PROFILE)
    }
}
