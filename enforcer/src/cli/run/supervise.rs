//! What `run` does while its command runs, and once that has ended.
//!
//! Nothing here is an error of `run`: the command has started, so the status is the command's.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use crate::run::broker_process::{BrokerProcess, Requests};
use crate::run::session::{RefreshError, Session};
use audit::{Pipeline, TICK};
use sandbox::Child;
use tracing::{info, warn};

const REFRESH: Duration = Duration::from_secs(1);
/// Once the command has ended, how long the log may go without taking a record.
const STUCK_TIMEOUT: Duration = Duration::from_secs(10);
/// How long each step of the ending may still take after a signal to end.
const SIGNAL_TIMEOUT: Duration = Duration::from_secs(2);

/// Returns the command's status. If that is `SIGKILL`, closing the session may be what sends it.
pub fn until_the_end(child: &mut Child, session: &Session, mut tick: impl FnMut()) -> ExitStatus {
    let (mut refreshed, mut failing) = (Instant::now(), false);
    let cause = loop {
        let ended = child.wait(TICK);
        tick();
        match ended {
            Ok(Some(status)) => return status,
            Ok(None) if refreshed.elapsed() < REFRESH => continue,
            Ok(None) => {}
            Err(error) => break error,
        }
        match session.refresh() {
            Ok(()) if std::mem::take(&mut failing) => info!("the policy is being refreshed again"),
            Err(RefreshError::Uncovered(error)) => break error,
            Err(RefreshError::Stale(error)) if !std::mem::replace(&mut failing, true) => warn!(
                "cannot refresh the policy, which holds with the host's addresses as they were: {error:#}"
            ),
            _ => {}
        }
        refreshed = Instant::now();
    };
    info!("killing the command: {cause:#}");
    child.status().unwrap_or(ExitStatus::from_raw(libc::SIGKILL))
}

/// Ends the broker, and records its last decisions.
pub fn finish_broker(
    mut broker_process: BrokerProcess,
    child: &mut Child,
    requests: &mut Requests,
    audit: &Pipeline,
) {
    let mut signalled = Signalled::default();
    while let Some(decisions) = broker_process.wind_down(TICK) {
        audit.send(requests.describe(decisions));
        if signalled.is_overdue(child) {
            return warn!("the broker has not ended yet, so its last requests have no record");
        }
    }
}

/// Delivers the records that are left, for as long as the sinks take them. False if they did not.
pub fn finish_log(audit: Pipeline, child: &mut Child) -> bool {
    let gauges = audit.gauges();
    let written = || gauges.iter().map(|sink| sink.written.load(Relaxed)).sum::<u64>();
    let (sender, finished) = mpsc::channel();
    let finish = move || sender.send(audit.finish(None));
    if let Err(error) = thread::Builder::new().name("finish".into()).spawn(finish) {
        warn!("cannot start a thread for the last records: {error}");
    }
    let (mut progress, mut signalled) = ((written(), Instant::now()), Signalled::default());
    loop {
        match finished.recv_timeout(TICK) {
            Err(RecvTimeoutError::Timeout) => {}
            delivered => return delivered == Ok(true),
        }
        if written() != progress.0 {
            progress = (written(), Instant::now());
        }
        if progress.1.elapsed() > STUCK_TIMEOUT || signalled.is_overdue(child) {
            return false;
        }
    }
}

/// When one step of the ending first knew of a signal to end.
#[derive(Default)]
struct Signalled(Option<Instant>);

impl Signalled {
    fn is_overdue(&mut self, child: &mut Child) -> bool {
        child.is_interrupted() && self.0.get_or_insert_with(Instant::now).elapsed() > SIGNAL_TIMEOUT
    }
}
