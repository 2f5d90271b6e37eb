//! Writes one broker's orders on a thread of their own, so that a broker that hangs cannot hold the controller.
//!
//! An order that has been written reaches the broker even if the controller is killed. One that is queued does not.

use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender, TryRecvError};
use std::thread;
use std::time::Instant;

use linux::worker::Channel;

use super::protocol::Message;

/// A broker that has left this many orders unread is ended.
const MAX_WAITING_ORDERS: usize = 4096;

/// Nothing is sent on it. It closes once its order has been written, or never will be.
type Receipt = Receiver<()>;

/// Dropping it ends the controller's side of the channel, after the last order.
pub struct OrderQueue {
    orders: SyncSender<(Message, Sender<()>)>,
    latest: Option<Receipt>,
    /// That of an order which missed its deadline.
    overdue: Option<Receipt>,
}

impl OrderQueue {
    pub fn start(channel: Channel) -> io::Result<Self> {
        let (orders, waiting) = mpsc::sync_channel(MAX_WAITING_ORDERS);
        thread::Builder::new().name("broker-orders".into()).spawn(move || {
            match waiting.iter().try_for_each(|(message, _unwritten)| channel.send(&message)) {
                Ok(()) => channel.finish_sending(),
                // A broker that does not take its orders must not go on by the old ones.
                Err(_) => channel.close(),
            }
        })?;
        Ok(Self { orders, latest: None, overdue: None })
    }

    /// False if the queue is full, or the broker takes no more.
    pub fn push(&mut self, message: Message) -> bool {
        let (unwritten, receipt) = mpsc::channel();
        self.latest = Some(receipt);
        self.orders.try_send((message, unwritten)).is_ok()
    }

    /// Waits until every order has been written. A broker that is still behind from an earlier call is not waited for.
    pub fn flush(&mut self, deadline: Instant) {
        self.overdue.take_if(|receipt| receipt.try_recv() == Err(TryRecvError::Disconnected));
        if self.overdue.is_none() {
            let timeout = deadline.saturating_duration_since(Instant::now());
            let is_late =
                |receipt: &Receipt| receipt.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout);
            self.overdue = self.latest.take().filter(is_late);
        }
    }
}
