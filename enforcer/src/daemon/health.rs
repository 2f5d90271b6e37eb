//! What the daemon's threads know about its health, for the probes, the metrics and systemd.

use std::sync::{Mutex, MutexGuard, PoisonError};

use audit::health::State;
use sd_notify::NotifyState;
use tracing::info;

use super::notify::Notifier;

#[derive(Default)]
pub struct Health {
    state: Mutex<State>,
    pub systemd: Notifier,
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
