//! The broker's own log. It has no kernel buffer, so while it is stuck the broker's requests wait.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::pipeline::TICK;
use crate::sink::{LogFile, OpenLog, Sink};
use records::{Body, Entry, Record, Request};
use tracing::warn;

const WAITING: usize = 4096;
const RETRY: Duration = Duration::from_secs(1);
/// How long the log gets to take its last records at a stop.
const FINISH_TIMEOUT: Duration = Duration::from_secs(3);

/// What the broker calls with each decision.
type Log = Arc<dyn Fn(records::Decision) + Send + Sync>;

/// Nothing is ever sent on this channel. It closes when the last record has been written.
pub struct RequestLog(Receiver<()>);

impl RequestLog {
    pub fn start(log: OpenLog) -> Result<(Log, Self)> {
        let mut file = LogFile::new(log);
        let (sender, entries) = mpsc::sync_channel::<Entry>(WAITING);
        let host = nix::unistd::gethostname()?.to_string_lossy().into_owned();
        let mut seq = file.written_after(0).map_or(0, |found| found.seq);
        let (unfinished, finished) = mpsc::channel();
        let write = move || {
            let _unfinished = unfinished;
            while let Ok(first) = entries.recv() {
                // One write for many records, and no wake-up for each.
                thread::sleep(TICK);
                let batch: Vec<_> =
                    [first].into_iter().chain(entries.try_iter().take(WAITING)).collect();
                let numbered = batch.iter().zip(seq + 1..);
                let records: Vec<_> = numbered
                    .map(|(entry, seq)| Record {
                        time: entry.time,
                        seq,
                        host: &host,
                        body: &entry.body,
                    })
                    .collect();
                deliver(&mut file, &records);
                seq += records.len() as u64;
            }
        };
        thread::Builder::new().name("log".into()).spawn(write)?;
        let log = move |decision| {
            let request = Request { decision, ..Request::default() };
            // The thread ends only once this closure is dropped.
            let _ = sender.send(Entry::now(Body::Request(Box::new(request))));
        };
        Ok((Arc::new(log), Self(finished)))
    }

    /// For a broker whose records `run` logs. `send` passes each on, and may block.
    pub fn through(send: impl Fn(records::Decision) + Send + Sync + 'static) -> (Log, Self) {
        let (unfinished, finished) = mpsc::channel();
        let log = move |decision| {
            let _unfinished = &unfinished;
            send(decision);
        };
        (Arc::new(log), Self(finished))
    }

    /// Call it once the broker has gone.
    pub fn finish(self) {
        if self.0.recv_timeout(FINISH_TIMEOUT) == Err(RecvTimeoutError::Timeout) {
            warn!("the log is incomplete");
        }
    }
}

fn deliver(file: &mut LogFile<OpenLog>, mut records: &[Record<'_>]) {
    let mut warned = false;
    while !records.is_empty() {
        match file.write(records) {
            Ok(written) => records = &records[written..],
            Err(error) => {
                if !std::mem::replace(&mut warned, true) {
                    warn!("cannot write the log, so requests will wait: {error:#}");
                }
                thread::sleep(RETRY);
            }
        }
    }
}
