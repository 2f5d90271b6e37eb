//! The records that wait in the controller for the audit process, as they do while it restarts.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use records::Entry;

use crate::protocol::Message;

/// Past this many, the controller's own records are only counted.
const CAPACITY: usize = 65_536;
/// Past this many, the broker waits.
const BROKER_SHARE: usize = 256;
const MAX_BATCH: usize = 128;

#[derive(Default)]
pub struct Outbox {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    messages: VecDeque<Message>,
    missed: u64,
    is_closed: bool,
    /// Whether the present audit process has ended.
    has_ended: bool,
    /// Whether the last audit process delivered everything.
    outcome: Option<bool>,
}

/// What the supervisor is to do next.
pub(super) enum Next {
    Send(Vec<Message>),
    Finish,
    Restart,
    Idle,
}

impl Outbox {
    /// Never waits.
    pub fn send(&self, entry: Entry) {
        self.update(|state| match state.messages.len() < CAPACITY {
            true => state.messages.push_back(Message::Record(Box::new(entry))),
            false => state.missed += 1,
        });
    }

    #[deprecated = "use `send_all_from_broker`"]
    pub fn send_from_broker(&self, profile: &Arc<str>, json: String) {
        self.send_all_from_broker(profile, vec![json]);
    }

    /// Waits while the audit is behind, so that no request goes unrecorded.
    pub fn send_all_from_broker(&self, profile: &Arc<str>, records: Vec<String>) {
        let is_full = |state: &mut State| state.messages.len() >= BROKER_SHARE;
        drop(self.changed.wait_while(self.lock(), is_full));
        let message = |json| Message::BrokerRecord(Arc::clone(profile), json);
        self.update(|state| state.messages.extend(records.into_iter().map(message)));
    }

    pub(super) fn close(&self) {
        self.update(|state| state.is_closed = true);
    }

    pub(super) fn set_ended(&self, has_ended: bool) {
        self.update(|state| state.has_ended = has_ended);
    }

    pub(super) fn set_outcome(&self, delivered: bool) {
        self.update(|state| state.outcome = Some(delivered));
    }

    pub(super) fn await_outcome(&self, timeout: Duration) -> Option<bool> {
        self.wait(timeout, |state| state.outcome.is_none()).outcome
    }

    /// `is_finishing` says that the process has been told to finish, and takes no more messages.
    pub(super) fn next(&self, is_finishing: bool, timeout: Duration) -> Next {
        let has_news =
            |state: &State| !state.messages.is_empty() || state.missed > 0 || state.is_closed;
        let is_idle = |state: &mut State| !state.has_ended && (is_finishing || !has_news(state));
        let mut state = self.wait(timeout, is_idle);
        if is_idle(&mut state) {
            Next::Idle
        } else if state.has_ended {
            Next::Restart
        } else if let count @ 1.. = state.messages.len().min(MAX_BATCH) {
            self.changed.notify_all();
            Next::Send(state.messages.drain(..count).collect())
        } else if state.missed > 0 {
            Next::Send(vec![Message::Missed(std::mem::take(&mut state.missed))])
        } else {
            Next::Finish
        }
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }

    fn wait(
        &self,
        timeout: Duration,
        waits: impl FnMut(&mut State) -> bool,
    ) -> MutexGuard<'_, State> {
        let waited = self.changed.wait_timeout_while(self.lock(), timeout, waits);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use records::Loss;

    use super::*;

    fn batch(outbox: &Outbox) -> Vec<Message> {
        let Next::Send(messages) = outbox.next(false, Duration::ZERO) else { panic!("none waits") };
        messages
    }

    #[test]
    fn a_record_past_the_capacity_is_counted_and_all_come_before_the_finish() {
        let outbox = Outbox::default();
        (0..CAPACITY + 2).for_each(|_| outbox.send(Entry::lost(Loss::Budget, (1, 0), None)));
        outbox.close();
        let sent = (0..CAPACITY / MAX_BATCH).flat_map(|_| batch(&outbox));
        assert_eq!(sent.filter(|message| matches!(message, Message::Record(_))).count(), CAPACITY);
        assert!(matches!(batch(&outbox)[..], [Message::Missed(2)]));
        assert!(matches!(outbox.next(false, Duration::ZERO), Next::Finish));
    }

    #[test]
    fn a_brokers_record_past_its_share_waits_for_room_and_is_not_lost() {
        let outbox = Outbox::default();
        (0..BROKER_SHARE)
            .for_each(|_| outbox.send_all_from_broker(&"p".into(), vec![String::new()]));
        std::thread::scope(|scope| {
            let sender =
                scope.spawn(|| outbox.send_all_from_broker(&"p".into(), vec!["last".into()]));
            std::thread::sleep(Duration::from_millis(100));
            assert!(!sender.is_finished() && outbox.lock().messages.len() == BROKER_SHARE);
            assert!((0..BROKER_SHARE / MAX_BATCH).all(|_| batch(&outbox).len() == MAX_BATCH));
        });
        assert!(matches!(&batch(&outbox)[..], [Message::BrokerRecord(_, json)] if json == "last"));
    }

    #[test]
    fn records_are_kept_for_the_next_process_once_one_has_ended() {
        let outbox = Outbox::default();
        outbox.send_all_from_broker(&"p".into(), vec!["{}".into()]);
        outbox.set_ended(true);
        assert!(matches!(outbox.next(false, Duration::ZERO), Next::Restart));
        outbox.set_ended(false);
        assert!(matches!(batch(&outbox)[..], [Message::BrokerRecord(..)]));
    }
}
