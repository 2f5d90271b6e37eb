//! What `run` does between signals: it reloads its policy, keeps it in force, and answers its socket.
//!
//! A run writes `policy` records only for what changes after its start.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use audit::controller::Outbox;
use loader::Store;
use tracing::{info, warn};

use super::profile::Source;
use super::session::{RefreshError, Session};
use crate::control::journal::Journal;
use crate::control::socket::{Call, Server};
use crate::control::tracker::Tracker;

/// How often the links, the host's addresses and the policy file are looked at.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

pub struct Controller {
    source: Source,
    tracker: Tracker,
    journal: Journal,
    socket: Option<Server>,
    refreshed: Instant,
    is_stale: bool,
}

impl Controller {
    /// It starts a thread.
    pub fn start(
        source: Source,
        session: &Session,
        store: &Arc<Store>,
        outbox: Arc<Outbox>,
    ) -> Result<Self> {
        Ok(Self {
            source,
            tracker: Tracker::new(&session.first_workloads),
            journal: Journal::new(outbox, store)?,
            socket: session.listen(),
            refreshed: Instant::now(),
            is_stale: false,
        })
    }

    /// Does what is due. An error means that the command is no longer covered, and must be killed.
    pub fn attend(&mut self, session: &mut Session) -> Result<()> {
        for call in self.socket.as_ref().map(Server::take_calls).unwrap_or_default() {
            match call {
                Call::Reload(reply) if !self.source.has_file() => {
                    reply.send(Err("cannot reload: this run was started with no --policy".into()));
                }
                Call::Reload(reply) => reply.reloaded(&self.reload(session)),
                Call::QuarantineChanged(flows, reply) => {
                    // The quarantine that aborted them is recorded first.
                    self.refresh(session)?;
                    self.journal.revoked(flows);
                    reply.send(Ok(String::new()));
                }
            }
        }
        if session.brokers().has_changed() {
            self.refresh(session)?;
        }
        if self.refreshed.elapsed() >= REFRESH_INTERVAL {
            if self.source.has_changed() {
                // The journal has the outcome.
                let _ = self.reload(session);
            }
            self.refresh(session)?;
            self.refreshed = Instant::now();
        }
        Ok(())
    }

    /// Whether a policy or a call is waiting. It takes no lock.
    pub fn has_work(&self) -> bool {
        self.source.is_unread() || self.socket.as_ref().is_some_and(Server::has_caller)
    }

    /// Gives the new policy's hash, or why the file was refused.
    fn reload(&mut self, session: &mut Session) -> Result<String, String> {
        let outcome = self.source.reload().and_then(|policy| {
            let hash = policy.hash.clone();
            session.replace_policy(policy).map(|round| (hash, round))
        });
        self.journal.revoked(session.take_revoked());
        match outcome {
            Ok((hash, round)) => {
                self.journal.news(self.tracker.compare(&round, |cgroup| cgroup.open().is_ok()));
                self.journal.loaded(&hash);
                Ok(hash)
            }
            Err(error) => {
                let cause = format!("{error:#}");
                self.journal.refused(&cause);
                Err(cause)
            }
        }
    }

    fn refresh(&mut self, session: &mut Session) -> Result<()> {
        let outcome = session.refresh();
        let failure = match outcome {
            Ok(round) => {
                self.journal.news(self.tracker.compare(&round, |cgroup| cgroup.open().is_ok()));
                round.late_failure
            }
            Err(RefreshError::Stale(error)) => Some(error),
            Err(RefreshError::Uncovered(error)) => return Err(error),
        };
        self.journal.revoked(session.take_revoked());
        let was_stale = std::mem::replace(&mut self.is_stale, failure.is_some());
        match failure {
            None if was_stale => info!("the policy is being refreshed again"),
            Some(error) if !was_stale => warn!(
                "cannot refresh the policy, which holds with the host's addresses as they were: {error:#}"
            ),
            _ => {}
        }
        Ok(())
    }
}
