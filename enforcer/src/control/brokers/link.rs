//! The controller's connection to one broker's process.
//!
//! Once its relay has started, nothing here waits for the broker without a deadline, and its records pass
//! through to the audit unparsed.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use audit::controller::Outbox;
use broker::{Order, State, Value};
use linux::ResolverConfig;
use linux::text::printable;
use linux::wakeup::Wakeup;
use linux::worker::{Channel, Worker};
use policy::SecretSource;

use super::ROLE;
use super::order_queue::OrderQueue;
use super::protocol::{BUSY, Hello, IDLE, Inheritance, MAX_MESSAGE_BYTES, Message, Setup};
use super::sockets::Sockets;

/// How long a broker may take to start, to greet a new controller, or to read an order.
const TIMEOUT: Duration = Duration::from_secs(10);
/// All that it needs of the caller's environment, which holds the agent's keys.
const PASSED_ON: [&str; 2] = ["SSL_CERT_FILE", "SSL_CERT_DIR"];

/// Where the records of all links go.
pub struct Relay {
    outbox: Arc<Outbox>,
    pub wakeup: Wakeup,
    records: AtomicU64,
    denials: AtomicU64,
}

pub struct Link {
    pub identity: String,
    /// Until they are taken. A broker that is draining has none.
    pub sockets: Option<Sockets>,
    channel: Channel,
    /// `None` if another controller started it.
    worker: Option<Worker>,
    /// Once the relay has started. Dropping it ends the controller's side of the channel.
    queue: Option<OrderQueue>,
    /// Nothing is sent on it. It closes when the last record has been relayed.
    relaying: Option<Receiver<()>>,
    is_stuck: bool,
    is_draining: bool,
    is_winding_down: bool,
    /// What a broker that winds down last said of its connections.
    is_idle: Arc<AtomicBool>,
    /// What the broker has been told.
    revisions: BTreeSet<u64>,
    resolver: Option<Arc<ResolverConfig>>,
    state: Option<State>,
    values: Option<Vec<(SecretSource, Value)>>,
}

impl Relay {
    pub fn new(outbox: Arc<Outbox>) -> io::Result<Self> {
        Ok(Self { outbox, wakeup: Wakeup::new()?, records: 0.into(), denials: 0.into() })
    }

    pub fn counts(&self) -> (u64, u64) {
        (self.records.load(Relaxed), self.denials.load(Relaxed))
    }
}

/// Makes the next [`Link::start`] quicker.
pub fn spawn_ahead() {
    Worker::spawn_ahead(ROLE, |name| PASSED_ON.contains(&name));
}

impl Link {
    /// Starts a broker, and returns once it is confined and has its grants. It starts no thread.
    pub fn start(
        setup: Setup,
        maps: [OwnedFd; 3],
        sockets: Option<&Sockets>,
        door: Option<UnixListener>,
    ) -> Result<Self> {
        let mut worker = Worker::spawn(ROLE, |name| PASSED_ON.contains(&name))?;
        let inheritance = Inheritance { has_door: door.is_some(), has_sockets: sockets.is_some() };
        let inherited =
            door.iter().map(AsFd::as_fd).chain(sockets.into_iter().flat_map(Sockets::descriptors));
        let channel = worker.channel.try_clone()?;
        let greeted = channel
            .set_send_timeout(TIMEOUT)
            .and_then(|()| channel.send_with(&setup, &maps.each_ref().map(AsFd::as_fd)))
            .and_then(|()| channel.send_with(&inheritance, &Vec::from_iter(inherited)))
            .map_err(anyhow::Error::from)
            .and_then(|()| Self::greet(channel));
        let mut link = match greeted {
            Ok(link) => link,
            Err(error) => match error.downcast_ref().map(io::Error::kind) {
                Some(
                    ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset,
                ) => {
                    // What it has printed says why.
                    bail!("it ended with {}", worker.wait()?)
                }
                _ => {
                    worker.end();
                    return Err(error);
                }
            },
        };
        if !setup.is_of_a_run {
            worker.let_outlast_us();
        }
        link.worker = Some(worker);
        for order in setup.orders {
            match order {
                Order::Rules { revision, .. } => drop(link.revisions.insert(revision)),
                Order::Resolver(resolver) => link.resolver = Some(resolver),
                Order::State(state) => link.state = Some(state),
                Order::Values(values) => link.values = Some(values),
                Order::Drain | Order::WindDown | Order::Finish | Order::Stop => {}
            }
        }
        Ok(link)
    }

    /// Reads a broker's first message. An error from the broker is its cause for not starting.
    pub fn greet(channel: Channel) -> Result<Self> {
        channel.set_send_timeout(TIMEOUT)?;
        channel.set_receive_timeout(Some(TIMEOUT))?;
        let (hello, descriptors) =
            channel.receive_with::<Result<Hello, String>>(MAX_MESSAGE_BYTES)?;
        channel.set_receive_timeout(None)?;
        let as_text = |cause: String| Vec::from_iter(cause.lines().map(printable)).join("\n");
        let Hello { identity } = hello.map_err(as_text).map_err(anyhow::Error::msg)?;
        let sockets = (!descriptors.is_empty()).then(|| Sockets::check(descriptors)).transpose()?;
        let (worker, queue, relaying, is_stuck, revisions, resolver, state, values) =
            Default::default();
        let is_draining = sockets.is_none();
        Ok(Self {
            identity,
            sockets,
            channel,
            worker,
            queue,
            relaying,
            is_stuck,
            is_draining,
            is_winding_down: false,
            is_idle: Arc::default(),
            revisions,
            resolver,
            state,
            values,
        })
    }

    /// Starts the threads that carry its orders, its records and what it prints.
    pub fn start_relay(&mut self, profile: &str, relay: &Arc<Relay>) -> io::Result<()> {
        self.worker.iter_mut().try_for_each(Worker::relay_output)?;
        let queue = OrderQueue::start(self.channel.try_clone()?)?;
        let (channel, relay, profile) =
            (self.channel.try_clone()?, Arc::clone(relay), Arc::<str>::from(profile));
        let (unfinished, finished) = mpsc::channel();
        let is_idle = Arc::clone(&self.is_idle);
        thread::Builder::new().name("broker".into()).spawn(move || {
            read_records(&channel, &is_idle, |denials, records| {
                relay.records.fetch_add(records.len() as u64, Relaxed);
                relay.denials.fetch_add(denials, Relaxed);
                relay.outbox.send_all_from_broker(&profile, records);
            });
            drop(unfinished);
            relay.wakeup.wake();
        })?;
        (self.queue, self.relaying) = (Some(queue), Some(finished));
        self.send(Message::TakeRecords);
        Ok(())
    }

    pub fn send_rules(&mut self, revision: u64, order: &Order) {
        if self.revisions.insert(revision) {
            self.send(Message::Order(order.clone()));
        }
    }

    pub fn send_values(&mut self, values: &[(SecretSource, Value)]) {
        if self.values.as_deref() != Some(values) {
            self.values = Some(values.into());
            self.send(Message::Order(Order::Values(values.into())));
        }
    }

    /// Sends whichever has changed.
    pub fn update(&mut self, resolver: &Arc<ResolverConfig>, state: &State) {
        if !self
            .resolver
            .replace(Arc::clone(resolver))
            .is_some_and(|sent| Arc::ptr_eq(&sent, resolver))
        {
            self.send(Message::Order(Order::Resolver(Arc::clone(resolver))));
        }
        let (in_use, before) = (BTreeSet::from_iter(state.anchors.values()), self.revisions.len());
        self.revisions.retain(|revision| in_use.contains(revision));
        if self.state.as_ref() != Some(state) || self.revisions.len() < before {
            self.state = Some(state.clone());
            self.send(Message::Order(Order::State(state.clone())));
        }
    }

    pub fn drain(&mut self) {
        self.sockets = None;
        if !std::mem::replace(&mut self.is_draining, true) {
            self.send(Message::Order(Order::Drain));
        }
    }

    /// Has it keep no connection open between requests. True while it has none at all.
    pub fn wind_down(&mut self) -> bool {
        if !std::mem::replace(&mut self.is_winding_down, true) {
            self.send(Message::Order(Order::WindDown));
        }
        self.is_idle.load(Relaxed) || self.has_ended()
    }

    pub fn finish(&mut self) {
        self.send(Message::Order(Order::Finish));
    }

    fn send(&mut self, message: Message) {
        self.is_stuck |= match &mut self.queue {
            Some(queue) => !queue.push(message),
            None => self.channel.send(&message).is_err(),
        };
    }

    pub fn flush(&mut self, deadline: Instant) {
        self.queue.iter_mut().for_each(|queue| queue.flush(deadline));
    }

    /// Whether it has ended, or can no longer be given orders.
    pub fn has_ended(&self) -> bool {
        let relaying = self.relaying.as_ref().map(Receiver::try_recv);
        self.is_stuck || relaying == Some(Err(TryRecvError::Disconnected))
    }

    /// Kills it if it is ours and has not ended, and says how it did end.
    pub fn end(&mut self) -> String {
        self.worker.as_mut().map_or("an unknown status".into(), Worker::end)
    }

    pub fn finish_sending(&mut self) {
        if self.queue.take().is_none() && self.relaying.is_none() {
            self.channel.finish_sending();
        }
    }

    /// Whether its last record has been relayed by then.
    pub fn await_end(&self, deadline: Instant) -> bool {
        let timeout = deadline.saturating_duration_since(Instant::now());
        self.relaying
            .as_ref()
            .is_none_or(|relaying| relaying.recv_timeout(timeout) != Err(RecvTimeoutError::Timeout))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // One that was let go of has closed its channel too, and lives on.
        if self.queue.is_some() && self.has_ended() {
            self.end();
        }
    }
}

/// Gives the records to `take` as they arrive, with how many are of denials, until there are no more.
fn read_records(channel: &Channel, is_idle: &AtomicBool, mut take: impl FnMut(u64, Vec<String>)) {
    for batch in channel.batches(MAX_MESSAGE_BYTES) {
        let (mut denials, mut records) = (0, Vec::new());
        for message in &batch {
            match &message[..] {
                IDLE | BUSY => is_idle.store(message == IDLE, Relaxed),
                [flag, json @ ..] => {
                    denials += u64::from(*flag != 0);
                    // The audit declares a record lost if it cannot read it.
                    records.push(str::from_utf8(json).unwrap_or_default().to_owned());
                }
                [] => return take(denials, records),
            }
        }
        take(denials, records);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_any_bytes_is_passed_on_and_one_past_the_limit_ends_the_stream() {
        let (ours, theirs) = Channel::pair().unwrap();
        let sent =
            [vec![1, 0xff], vec![0; MAX_MESSAGE_BYTES], vec![0; MAX_MESSAGE_BYTES + 1], vec![1]];
        thread::spawn(move || sent.iter().try_for_each(|message| theirs.send_bytes(message, &[])));
        let (mut denials, mut passed_on) = (0, Vec::new());
        read_records(&ours, &AtomicBool::default(), |more, records| {
            denials += more;
            passed_on.extend(records.iter().map(String::len));
        });
        assert_eq!((denials, passed_on), (1, vec![0, MAX_MESSAGE_BYTES - 1]));
    }
}
