//! The broker that `run` starts for `allow_hosts`, as the controller holds it.
//!
//! It is a worker in a covered cgroup of its own, with the command's kind of sandbox and an account
//! of its own. Its records pass through here to the audit, and are not parsed on the way.

mod process;
mod rules;

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use audit::controller::Outbox;
use linux::cgroup::Cgroup;
use linux::worker::{Channel, Worker};
use tracing::warn;

use self::process::Setup;
pub use self::process::serve;
pub use self::rules::{Networks, Rules};

/// The role in `enforcer worker broker`.
pub const ROLE: &str = "broker";
/// All that it needs of the caller's environment, which holds the agent's keys.
const PASSED_ON: [&str; 2] = ["SSL_CERT_FILE", "SSL_CERT_DIR"];
/// The broker has no privilege, and must not be able to fill root's memory. It clips each text of a
/// record, so a true one is far shorter.
const MAX_MESSAGE_BYTES: usize = 64 << 10;

pub struct BrokerProcess {
    pub address: SocketAddr,
    token: String,
    worker: Worker,
    shared: Arc<Shared>,
    /// Nothing is sent on it. It closes when the last record has been relayed.
    relaying: Option<Receiver<()>>,
    /// Until [`Self::relay`] gives it to a thread.
    updates: Option<Receiver<Networks>>,
}

/// What the thread that relays the records shares with the controller.
#[derive(Default)]
struct Shared {
    records: AtomicU64,
    denials: AtomicU64,
    was_told_to_end: AtomicBool,
}

impl BrokerProcess {
    /// `cgroup` must be covered already. This starts no thread.
    pub fn start(rules: Rules, cgroup: &Cgroup, updates: Receiver<Networks>) -> Result<Self> {
        let mut random = [0; 16];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
        let token = format!("{:032x}", u128::from_ne_bytes(random));
        let setup = Setup { rules, token, cgroup: (cgroup.id, cgroup.path.clone().into()) };
        let mut worker = Worker::spawn(ROLE, |name| PASSED_ON.contains(&name))?;
        let answer =
            worker.channel.send(&setup).and_then(|()| worker.await_message(MAX_MESSAGE_BYTES));
        let address = match answer {
            Ok(address) => address,
            Err(error) if error.kind() == ErrorKind::TimedOut => return Err(error.into()),
            // What it has printed says why.
            Err(_) => bail!("it ended with {}", worker.wait()?),
        };
        let (token, updates) = (setup.token, Some(updates));
        Ok(Self { address, token, worker, shared: Arc::default(), relaying: None, updates })
    }

    /// For the proxy variables.
    pub fn url(&self) -> String {
        format!("http://agent:{}@{}", self.token, self.address)
    }

    /// Starts the threads that pass on its records, messages and updates. Call it after the command's fork.
    pub fn relay(&mut self, outbox: Arc<Outbox>) -> Result<()> {
        self.worker.relay_output()?;
        // On a thread of its own, so that a broker which is not reading delays no reload.
        let (channel, updates) = (self.worker.channel.try_clone()?, self.updates.take());
        let send_updates =
            move || updates.iter().flatten().try_for_each(|next| channel.send(&next));
        thread::Builder::new().name("broker-rules".into()).spawn(send_updates)?;
        let (channel, shared) = (self.worker.channel.try_clone()?, Arc::clone(&self.shared));
        let (unfinished, finished) = mpsc::channel();
        thread::Builder::new().name("broker".into()).spawn(move || {
            let _unfinished = unfinished;
            let failure = read_records(&channel, |is_denial, json| {
                shared.records.fetch_add(1, Relaxed);
                shared.denials.fetch_add(is_denial.into(), Relaxed);
                outbox.send_from_broker(json);
            });
            if !shared.was_told_to_end.load(Relaxed) {
                let cause = match failure.kind() {
                    ErrorKind::InvalidData => format!(": {failure}"),
                    _ => String::new(),
                };
                warn!("the broker has ended, so the command's requests will fail{cause}");
            }
            // A broker whose records cannot be read must not go on.
            channel.finish_sending();
        })?;
        self.relaying = Some(finished);
        Ok(())
    }

    /// Tells it to end, and waits for at most `timeout`. True once it has gone.
    pub fn wind_down(&mut self, timeout: Duration) -> bool {
        self.shared.was_told_to_end.store(true, Relaxed);
        self.worker.channel.finish_sending();
        let waited = self.relaying.as_ref().map(|relaying| relaying.recv_timeout(timeout));
        if waited == Some(Err(RecvTimeoutError::Timeout)) {
            return false;
        }
        match self.worker.wait() {
            Ok(status) if !status.success() => warn!("the broker ended early, with {status}"),
            _ => {}
        }
        true
    }

    /// How many records it has sent.
    pub fn records(&self) -> u64 {
        self.shared.records.load(Relaxed)
    }

    /// How many requests it has refused.
    pub fn denials(&self) -> u64 {
        self.shared.denials.load(Relaxed)
    }
}

/// Gives each record to `take`, with whether it is of a denial. Returns why there are no more.
fn read_records(channel: &Channel, mut take: impl FnMut(bool, String)) -> io::Error {
    loop {
        match channel.receive_bytes(MAX_MESSAGE_BYTES).as_deref() {
            Ok([flag, json @ ..]) => take(*flag != 0, String::from_utf8_lossy(json).into_owned()),
            Ok([]) => return io::Error::new(ErrorKind::InvalidData, "it sent an empty message"),
            Err(error) => return io::Error::new(error.kind(), error.to_string()),
        }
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
        let mut passed_on = Vec::new();
        let failure =
            read_records(&ours, |is_denial, json| passed_on.push((is_denial, json.len())));
        assert!(failure.to_string().contains("past the limit"), "{failure}");
        assert_eq!(passed_on, [(true, '\u{fffd}'.len_utf8()), (false, MAX_MESSAGE_BYTES - 1)]);
    }
}
