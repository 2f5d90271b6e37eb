//! Waits for the command, and then for the broker and the audit.
//!
//! Nothing here is an error of `run`: the command has started, so the status is the command's.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use audit::controller::Audit;
use sandbox::Child;
use tracing::{info, warn};

use super::controller::Controller;
use super::session::Session;
use crate::control::brokers::Brokers;

/// How often the control socket is looked at.
const TICK: Duration = Duration::from_millis(50);
/// Once the command has ended, how long the broker or the log may go without passing on a record.
const STUCK_TIMEOUT: Duration = Duration::from_secs(10);
/// How long each step of the ending may still take after a signal to end.
const SIGNAL_TIMEOUT: Duration = Duration::from_secs(2);

/// Returns the command's status. If the controller fails, that is the `SIGKILL` that the caller must
/// send.
pub fn until_the_end(
    child: &mut Child,
    controller: &mut Controller,
    session: &mut Session,
) -> ExitStatus {
    let cause = loop {
        match (child.wait(TICK), controller.attend(session)) {
            (Ok(Some(status)), _) => return status,
            (Ok(None), Ok(())) => child.stop_with_command(|| controller.has_work()),
            (Err(error), _) | (_, Err(error)) => break error,
        }
    };
    info!("killing the command: {cause:#}");
    child.status().unwrap_or(ExitStatus::from_raw(libc::SIGKILL))
}

/// Ends the broker once its last decisions have arrived, and gives how many requests it refused.
pub fn finish_broker(brokers: &mut Brokers, child: &mut Child) -> u64 {
    let mut signalled = Signalled::default();
    let mut progress = (brokers.counts(), Instant::now());
    while !brokers.let_go(TICK) {
        if brokers.counts() != progress.0 {
            progress = (brokers.counts(), Instant::now());
        }
        if progress.1.elapsed() > broker::DELIVERY_TIMEOUT + STUCK_TIMEOUT
            || signalled.is_overdue(child)
        {
            warn!("the broker has not ended yet, so its last requests have no record");
            break;
        }
    }
    brokers.counts().1
}

/// Delivers the records that are left, for as long as the sinks take them. False if they did not.
pub fn finish_audit(audit: Audit, child: &mut Child) -> bool {
    let mut signalled = Signalled::default();
    audit.finish(STUCK_TIMEOUT, || signalled.is_overdue(child))
}

/// For a command that never started. Its log then ends as one that was closed, and not cut off.
pub fn end_unused_audit(audit: Audit) {
    audit.finish(SIGNAL_TIMEOUT, || false);
}

/// When one step of the ending first knew of a signal to end.
#[derive(Default)]
struct Signalled(Option<Instant>);

impl Signalled {
    fn is_overdue(&mut self, child: &mut Child) -> bool {
        child.is_interrupted() && self.0.get_or_insert_with(Instant::now).elapsed() > SIGNAL_TIMEOUT
    }
}
