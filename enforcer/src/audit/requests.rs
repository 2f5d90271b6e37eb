//! The log of a broker that runs alone. It has no kernel buffer, so a stuck log stops the broker.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::TICK;
use super::record::{Body, Entry, Record, Request};
use super::sink::{LogFile, Sink};
use crate::text::say;

const WAITING: usize = 4096;
const RETRY: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(3);

pub struct RequestLog(JoinHandle<()>);

impl RequestLog {
    pub fn start(mut file: LogFile) -> Result<(broker::Log, Self)> {
        let (sender, entries) = mpsc::sync_channel::<Entry>(WAITING);
        let host = nix::unistd::gethostname()?.to_string_lossy().into_owned();
        let mut seq = file.written_after(0).map_or(0, |found| found.seq);
        let write = move || {
            while let Ok(first) = entries.recv() {
                // One write for many records, and no wake-up for each.
                thread::sleep(TICK);
                let batch: Vec<_> =
                    [first].into_iter().chain(entries.try_iter().take(WAITING)).collect();
                let numbered = batch.iter().zip(seq + 1..);
                let records: Vec<_> = numbered
                    .map(|(it, seq)| Record { time: it.time, seq, host: &host, body: &it.body })
                    .collect();
                deliver(&mut file, &records);
                seq += records.len() as u64;
            }
        };
        let thread = thread::Builder::new().name("log".into()).spawn(write)?;
        let log = move |decision| {
            let request = Request { decision, profile: None, workload: None };
            // The thread ends only once this closure is dropped.
            let _ = sender.send(Entry::now(Body::Request(Box::new(request))));
        };
        Ok((Arc::new(log), Self(thread)))
    }

    /// Call it once the broker has gone.
    pub fn finish(self) {
        let started = Instant::now();
        while !self.0.is_finished() {
            if started.elapsed() > PATIENCE {
                return say!("warning: the log is incomplete");
            }
            thread::sleep(TICK);
        }
    }
}

fn deliver(file: &mut LogFile, mut records: &[Record<'_>]) {
    let mut warned = false;
    while !records.is_empty() {
        match file.write(records) {
            Ok(written) => records = &records[written..],
            Err(error) => {
                if !std::mem::replace(&mut warned, true) {
                    say!("warning: cannot write the log, so requests will wait: {error:#}");
                }
                thread::sleep(RETRY);
            }
        }
    }
}
