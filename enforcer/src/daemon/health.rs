//! What the daemon's threads know about its health, for the probes, the metrics and systemd.

use std::sync::{Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use sd_notify::NotifyState;
use tracing::info;

use super::notify::Notifier;

#[derive(Default)]
pub struct Health {
    state: Mutex<State>,
    pub systemd: Notifier,
}

#[derive(Clone, Default)]
pub struct State {
    /// From the latest round of enforcing.
    pub faults: Vec<String>,
    /// From the latest proof.
    pub unproven: Vec<String>,
    /// Why pods and Services may be out of date.
    pub cluster: Option<String>,
    /// Whether the control loop has stopped coming round, so that all else here may be stale.
    pub stalled: bool,
    /// Whether a proof has passed, or is not wanted.
    pub ready: bool,
    /// When every workload was last proven.
    pub proven_at: Option<Timestamp>,
    /// Why the file is not the policy in force.
    pub refusal: Option<String>,
    pub refusals: u64,
    pub repairs: u64,
    pub uncovered: usize,
    /// The profile of each pattern that matches no cgroup.
    pub unmatched: Vec<String>,
    pub workloads: Vec<Census>,
}

/// The workloads of one profile.
#[derive(Clone, Default)]
pub struct Census {
    pub profile: String,
    pub all: u64,
    pub audit: u64,
    pub quarantined: u64,
    pub retained: u64,
}

impl State {
    /// Empty when healthy. A refused file is no problem here, since the last good policy holds.
    pub fn problems(&self) -> Vec<&str> {
        let starting = (!self.ready).then_some("enforcement is not proven yet");
        let known = self.faults.iter().chain(&self.unproven).chain(&self.cluster);
        let stalled = self.stalled.then_some("the control loop has stalled");
        stalled.into_iter().chain(known.map(String::as_str)).chain(starting).collect()
    }

    fn summary(&self) -> String {
        let count = |of: fn(&Census) -> u64| self.workloads.iter().map(of).sum::<u64>();
        let mut summary = match self.problems().first() {
            Some(problem) => format!("UNHEALTHY: {problem}"),
            None => format!("covering {} workloads", count(|it| it.all)),
        };
        if count(|it| it.audit) > 0 {
            summary += &format!("; {} in AUDIT MODE", count(|it| it.audit));
        }
        if self.refusal.is_some() {
            summary += "; the policy file is REFUSED, and the last good one holds";
        }
        summary.replace('\n', " ")
    }
}

impl Health {
    pub fn read(&self) -> State {
        self.lock().clone()
    }

    pub fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.lock();
        let (was_ready, before) = (state.ready, state.summary());
        change(&mut state);
        let (ready, after) = (state.ready, state.summary());
        // Still under the lock, so that systemd hears of changes in their order.
        if after != before {
            self.systemd.status(&after);
        }
        if ready && !was_ready {
            info!("ready: {after}");
            self.systemd.tell(&NotifyState::Ready);
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
