//! What `run` does between signals: it reloads its policy, keeps it in force, and answers its socket.
//!
//! A run writes `policy` records only for what changes after its start.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use audit::controller::Audit;
use loader::Store;
use tracing::{info, warn};

use super::profile::Source;
use super::session::{RefreshError, Session};
use crate::control::amend;
use crate::control::journal::Journal;
use crate::control::socket::{Call, Server};
use crate::control::tracker::Tracker;
use policy::Policy;

/// How often the links, the host's addresses and the policy file are looked at.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

pub struct Controller {
    source: Source,
    tracker: Tracker,
    journal: Journal,
    socket: Option<Server>,
    refreshed: Instant,
    is_stale: bool,
    /// Why the file was last refused, if that was for want of something that may come back.
    shortage: Option<String>,
}

impl Controller {
    /// It starts a thread.
    pub fn start(
        source: Source,
        session: &Session,
        store: &Arc<Store>,
        audit: &Audit,
    ) -> Result<Self> {
        Ok(Self {
            source,
            tracker: Tracker::new(&session.first_workloads),
            journal: Journal::new(audit.outbox(), store)?,
            socket: session.listen(audit.activity()),
            refreshed: Instant::now(),
            is_stale: false,
            shortage: None,
        })
    }

    /// Does what is due. An error means that the command is no longer covered, and must be killed.
    pub fn attend(&mut self, session: &mut Session) -> Result<()> {
        // First, since a change forgets the rules that have run out.
        if self.journal.expired(session.expiries()) {
            // The rules have ended by themselves. This aborts their flows.
            self.replace(session, session.policy()).unwrap_or_else(|error| warn!("{error:#}"));
        }
        for call in self.socket.as_ref().map(Server::take_calls).unwrap_or_default() {
            match call {
                Call::Reload(reply) if !self.source.has_file() => {
                    reply.send(Err("cannot reload: this run was started with no --policy".into()));
                }
                Call::Reload(reply) => reply.reloaded(&self.reload(session)),
                Call::Amend(request, reply) => {
                    reply.send(self.amend(&request, session).map_err(|error| format!("{error:#}")));
                }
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
            if self.source.has_changed() || self.shortage.is_some() {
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

    pub fn finish(self) {
        self.socket.iter().for_each(Server::linger);
    }

    fn amend(&mut self, request: &amend::Request, session: &mut Session) -> Result<String> {
        let mut policy = session.policy();
        let earlier = policy.clone();
        let mut done = request.apply(&mut policy.profiles[0])?;
        self.replace(session, policy)?;
        if request.is_for_good()
            && let Err(error) = request.save(&self.source.save_place(), &mut done)
        {
            self.replace(session, earlier)?;
            return Err(error);
        }
        self.journal.amended(request, &done);
        Ok(done.message)
    }

    /// For a change that did not come from the file.
    fn replace(&mut self, session: &mut Session, policy: Policy) -> Result<()> {
        let round = session.replace_policy(policy);
        self.journal.revoked(session.take_revoked());
        self.journal.news(self.tracker.compare(&round?, |cgroup| cgroup.open().is_ok()));
        Ok(())
    }

    /// Gives the new policy's hash, or why the file was refused.
    fn reload(&mut self, session: &mut Session) -> Result<String, String> {
        let outcome = self.source.reload().and_then(|mut policy| {
            policy.profiles[0].amendments.clone_from(&session.profile().amendments);
            let hash = policy.hash.clone();
            session.replace_policy(policy).map(|round| (hash, round))
        });
        self.journal.revoked(session.take_revoked());
        let earlier_shortage = self.shortage.take();
        match outcome {
            Ok((hash, round)) => {
                self.journal.news(self.tracker.compare(&round, |cgroup| cgroup.open().is_ok()));
                self.journal.loaded(&hash);
                Ok(hash)
            }
            Err(error) => {
                let cause = format!("{error:#}");
                if earlier_shortage.as_ref() != Some(&cause) {
                    self.journal.refused(&cause);
                }
                self.shortage = is_a_shortage(&cause).then(|| cause.clone());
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

/// It goes by the text, since a refusal by the verifier keeps no more of its cause.
fn is_a_shortage(cause: &str) -> bool {
    let text = |errno| io::Error::from_raw_os_error(errno).to_string();
    let shortages = [libc::EAGAIN, libc::EMFILE, libc::ENFILE, libc::ENOMEM];
    shortages.into_iter().any(|errno| cause.contains(&text(errno)))
}
