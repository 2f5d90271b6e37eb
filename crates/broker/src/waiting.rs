//! Bounds the connections that count against no tenant: those that have no admitted request.
//!
//! Anyone who reaches the port can make these. So when there are too many, the one that has waited
//! longest is closed, and a new caller always gets to show its token.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use crate::lock;

pub struct WaitingList {
    capacity: usize,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    next_ticket: u64,
    /// How to close each connection, oldest first.
    waiting: BTreeMap<u64, Arc<Notify>>,
}

/// One accepted connection. It is on the list whenever it has no [`Admitted`] request.
pub struct Connection {
    list: Arc<WaitingList>,
    eviction: Arc<Notify>,
    state: Mutex<State>,
}

struct State {
    ticket: u64,
    /// An answer may still be going out when the next request comes in.
    admitted: usize,
}

/// Keeps its connection off the list.
pub struct Admitted(Arc<Connection>);

impl WaitingList {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, queue: Mutex::default() })
    }

    pub fn accept(self: &Arc<Self>) -> Arc<Connection> {
        let eviction = Arc::new(Notify::new());
        let state = Mutex::new(State { ticket: self.join(&eviction), admitted: 0 });
        Arc::new(Connection { list: Arc::clone(self), eviction, state })
    }

    fn join(&self, eviction: &Arc<Notify>) -> u64 {
        let mut queue = lock(&self.queue);
        if queue.waiting.len() >= self.capacity
            && let Some((_, oldest)) = queue.waiting.pop_first()
        {
            oldest.notify_one();
        }
        let ticket = queue.next_ticket;
        queue.next_ticket += 1;
        queue.waiting.insert(ticket, Arc::clone(eviction));
        ticket
    }

    fn leave(&self, ticket: u64) {
        lock(&self.queue).waiting.remove(&ticket);
    }
}

impl Connection {
    /// Drops `work` if the connection has to make room for a newer one, or its rule has gone.
    pub async fn unless_evicted(&self, work: impl Future<Output = ()>) {
        tokio::select! {
            () = work => {}
            () = self.eviction.notified() => {}
        }
    }

    /// Notifying this ends the connection.
    pub fn eviction(&self) -> Arc<Notify> {
        Arc::clone(&self.eviction)
    }

    pub fn admit(self: &Arc<Self>) -> Admitted {
        let mut state = lock(&self.state);
        state.admitted += 1;
        self.list.leave(state.ticket);
        Admitted(Arc::clone(self))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.list.leave(lock(&self.state).ticket);
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        let Connection { list, eviction, state } = &*self.0;
        let mut state = lock(state);
        state.admitted -= 1;
        // A connection that has ended, or has become a tunnel, waits for nothing.
        if state.admitted == 0 && Arc::strong_count(&self.0) > 1 {
            state.ticket = list.join(eviction);
        }
    }
}
