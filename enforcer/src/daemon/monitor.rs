//! Watches the control loop from another thread, and does what a stalled one cannot: it fails the
//! health check, says so, and obeys a request to stop.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::health::Health;
use linux::stderr;
use tracing::info;

/// Far longer than the largest reload, and half of the packaged unit's `WatchdogSec`.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const INTERVAL: Duration = Duration::from_millis(500);

/// When the control loop last came round.
#[derive(Clone)]
pub struct Heartbeat(Arc<Mutex<Instant>>);

impl Heartbeat {
    /// SIGINT and SIGTERM must be blocked already.
    pub fn monitor(health: Arc<Health>) -> Result<Self> {
        let stop = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
        let stop = SignalFd::with_flags(&stop, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        let heartbeat = Self(Arc::new(Mutex::new(Instant::now())));
        let watched = heartbeat.clone();
        thread::Builder::new()
            .name("monitor".into())
            .spawn(move || watched.watch(&health, &stop))?;
        Ok(heartbeat)
    }

    pub fn beat(&self) {
        *self.last() = Instant::now();
    }

    fn last(&self) -> MutexGuard<'_, Instant> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn watch(&self, health: &Health, stop: &SignalFd) {
        let mut was_stalled = false;
        loop {
            thread::sleep(INTERVAL);
            health.systemd.retry();
            let stalled = self.last().elapsed() > STALL_TIMEOUT;
            if stalled != std::mem::replace(&mut was_stalled, stalled) {
                health.update(|state| state.stalled = stalled);
                if stalled {
                    info!(
                        "the control loop has STALLED, so new cgroups and policies are waiting\n\
                         help: end any other enforcer command that is stuck, or restart the daemon"
                    );
                } else {
                    info!("the control loop is running again");
                }
            }
            if stalled && matches!(stop.read_signal(), Ok(Some(_))) {
                info!(
                    "stopping while stalled; the next start will report any records that are lost"
                );
                stderr::flush();
                std::process::exit(1);
            }
        }
    }
}
