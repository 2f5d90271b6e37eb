//! A broker's records, on their way to whichever controller takes them.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, thread};

use linux::worker::Channel;
use records::{BrokerEvent, BrokerReport};

/// A host's broker keeps this many while no daemon takes them. Later ones are counted as lost.
const CAPACITY: usize = 16_384;
/// A run's broker waits at this many, so that none of its requests goes unrecorded.
const CAPACITY_OF_A_RUN: usize = 256;
const MAX_BATCH: usize = 128;

pub struct Spool {
    state: Mutex<State>,
    changed: Condvar,
    waits: bool,
}

#[derive(Default)]
struct State {
    /// Each stays until it has been sent.
    messages: VecDeque<Arc<[u8]>>,
    lost: u64,
    taker: Option<Arc<Channel>>,
}

impl Spool {
    /// With `waits`, a full spool holds up its caller.
    pub fn start(waits: bool) -> io::Result<Arc<Self>> {
        let spool = Arc::new(Self { state: Mutex::default(), changed: Condvar::new(), waits });
        let sender = Arc::clone(&spool);
        thread::Builder::new().name("spool".into()).spawn(move || sender.send_for_ever())?;
        Ok(spool)
    }

    pub fn push(&self, reports: &[BrokerReport]) {
        let messages = Vec::from_iter(reports.iter().map(encode));
        let mut state =
            self.wait_while(|state| self.waits && state.messages.len() >= CAPACITY_OF_A_RUN);
        for message in messages {
            match state.messages.len() < CAPACITY {
                true => state.messages.push_back(message),
                false => state.lost += 1,
            }
        }
        drop(state);
        self.changed.notify_all();
    }

    /// Queues a message that is no record, however full the spool is.
    pub fn push_status(&self, message: &[u8]) {
        self.wait_while(|_| false).messages.push_back(message.into());
        self.changed.notify_all();
    }

    pub fn send_to(&self, taker: &Arc<Channel>) {
        self.wait_while(|_| false).taker = Some(Arc::clone(taker));
        self.changed.notify_all();
    }

    pub fn stop_sending_to(&self, taker: &Arc<Channel>) {
        self.wait_while(|_| false).taker.take_if(|present| Arc::ptr_eq(present, taker));
    }

    /// Waits until every record has been sent, or for `timeout`.
    pub fn flush(&self, timeout: Duration) {
        let is_busy = |state: &mut State| !state.messages.is_empty();
        drop(self.changed.wait_timeout_while(self.wait_while(|_| false), timeout, is_busy));
    }

    fn send_for_ever(&self) {
        loop {
            let state = self.wait_while(|state| state.taker.is_none() || state.messages.is_empty());
            let Some(taker) = state.taker.clone() else { continue };
            let batch = Vec::from_iter(state.messages.iter().take(MAX_BATCH).cloned());
            drop(state);
            let failure = taker.send_all(&batch).inspect_err(|_| self.stop_sending_to(&taker));
            let mut state = self.wait_while(|_| false);
            state.messages.drain(..failure.err().unwrap_or(batch.len()));
            if failure.is_ok()
                && let lost @ 1.. = std::mem::take(&mut state.lost)
            {
                state.messages.push_back(encode(&BrokerReport::now(None, BrokerEvent::Lost(lost))));
            }
            self.changed.notify_all();
        }
    }

    fn wait_while(&self, waits: impl FnMut(&mut State) -> bool) -> MutexGuard<'_, State> {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        self.changed.wait_while(state, waits).unwrap_or_else(PoisonError::into_inner)
    }
}

/// The first byte lets the controller count denials without parsing the rest.
fn encode(report: &BrokerReport) -> Arc<[u8]> {
    let mut message = Vec::with_capacity(1024);
    message.push(report.is_denial().into());
    // Writing these types to memory cannot fail.
    let _ = serde_json::to_writer(&mut message, report);
    message.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_past_the_capacity_is_counted_and_the_rest_wait_for_a_controller() {
        let (spool, (ours, theirs)) = (Spool::start(false).unwrap(), Channel::pair().unwrap());
        (0..CAPACITY + 2)
            .for_each(|_| spool.push(&[BrokerReport::now(None, BrokerEvent::Lost(0))]));
        spool.send_to(&Arc::new(theirs));
        let count = || match serde_json::from_slice(&ours.receive_bytes(999).unwrap()[1..]) {
            Ok(BrokerReport { event: BrokerEvent::Lost(count), .. }) => count,
            other => panic!("{other:?}"),
        };
        assert!((0..CAPACITY).all(|_| count() == 0));
        assert_eq!(count(), 2);
    }
}
