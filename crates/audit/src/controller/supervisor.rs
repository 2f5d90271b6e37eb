//! Starts the audit process, feeds it, and starts another when it dies or hangs.
//!
//! Before each start it notes how much earlier processes were given, from the kernel and from the
//! outbox. The new process compares that with each sink's progress, so no record goes missing uncounted.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use linux::worker::{Backoff, Channel, STALL_TIMEOUT, Worker};
use tracing::warn;

use super::answers::{Answers, Asker};
use super::outbox::{Next, Outbox};
use crate::protocol::{MAX_QUESTION_BYTES, Message, Progress, Setup};

const SECOND: Duration = Duration::from_secs(1);
/// The pipeline asks a question each second. One that has asked none for this many is replaced.
const STALL_SECONDS: u64 = STALL_TIMEOUT.as_secs();

struct Supervisor {
    answers: Arc<Answers>,
    outbox: Arc<Outbox>,
    budget: u32,
    /// How many records have been taken from the outbox.
    sent: u64,
}

struct Process {
    worker: Worker,
    /// Gives whether the process delivered everything, or `None` if it died.
    outcome: JoinHandle<Option<bool>>,
}

pub fn is_passed_on(variable: &str) -> bool {
    variable.starts_with("OTEL_") || variable.starts_with("SSL_CERT_")
}

/// Fails if the first process cannot start.
pub fn start(answers: Arc<Answers>, outbox: Arc<Outbox>, budget: u32) -> Result<()> {
    let mut supervisor = Supervisor { answers, outbox, budget, sent: 0 };
    let (sender, started) = mpsc::channel();
    // A worker dies with the thread that started it, so this one starts them all.
    thread::Builder::new().name("audit".into()).spawn(move || match supervisor.spawn() {
        Ok(process) => {
            let _ = sender.send(Ok(()));
            supervisor.run(process);
        }
        Err(error) => drop(sender.send(Err(error))),
    })?;
    started.recv()?
}

impl Supervisor {
    fn run(&mut self, mut process: Process) {
        let mut backoff = Backoff::default();
        let logger = loader::debug_logger(&self.answers.store);
        let mut logger = logger.inspect_err(|error| warn!("{error:#}")).ok().flatten();
        let mut print_debug_output = || logger.iter_mut().for_each(|logger| logger.flush());
        loop {
            self.feed(&process.worker.channel, &mut print_debug_output);
            let ending = process.worker.end();
            self.answers.await_last_answers();
            print_debug_output();
            if let Ok(Some(delivered)) = process.outcome.join() {
                return self.outbox.set_outcome(delivered);
            }
            warn!("the audit process ended with {ending}; starting another");
            self.answers.restarts.fetch_add(1, Relaxed);
            process = loop {
                backoff.pause();
                match self.spawn() {
                    Ok(process) => break process,
                    Err(error) => warn!("{error:#}; decisions wait in the kernel meanwhile"),
                }
            };
        }
    }

    fn spawn(&self) -> Result<Process> {
        let mut worker =
            Worker::spawn(crate::ROLE, is_passed_on).context("cannot start the audit")?;
        let outcome = self.set_up(&mut worker).inspect_err(|_| {
            worker.end();
            self.answers.await_last_answers();
        });
        Ok(Process { outcome: outcome?, worker })
    }

    fn set_up(&self, worker: &mut Worker) -> Result<JoinHandle<Option<bool>>> {
        let (answers, cannot) = (&self.answers, "cannot start the audit");
        worker.relay_output().context(cannot)?;
        let decisions = answers.cursors.taken().context("cannot read the audit's cursors")?;
        let setup = Setup {
            sinks: answers.sinks()?,
            budget: self.budget,
            format: answers.format,
            has_metrics: answers.has_metrics(),
            has_ancestry: answers.processes.is_some(),
            given: Progress { seq: 0, decisions, messages: self.sent },
        };
        let askers = [Asker::Pipeline].into_iter().chain((0..setup.sinks.len()).map(Asker::Sink));
        let askers = askers.chain(setup.has_metrics.then_some(Asker::Metrics));
        let channels = askers.map(|asker| answers.serve(asker)).collect::<Result<Vec<_>>>();
        let mut channels = channels.context(cannot)?;
        channels.insert(0, answers.activity.reconnect().context(cannot)?);
        let tasks = answers.processes.as_ref().map(|processes| processes.for_new_reader());
        let files = answers
            .cursors
            .descriptors()
            .into_iter()
            .chain(tasks)
            .chain(channels.iter().map(AsFd::as_fd));

        let channel = worker.channel.try_clone().context(cannot)?;
        channel.set_send_timeout(STALL_TIMEOUT)?;
        channel.send_with(&setup, &files.collect::<Vec<_>>()).context(cannot)?;
        drop(channels);
        let started = worker.await_message::<Result<(), String>>(MAX_QUESTION_BYTES);
        started.context("the audit did not start")?.map_err(|cause| anyhow!(cause))?;

        let outbox = Arc::clone(&self.outbox);
        outbox.set_ended(false);
        let await_outcome = move || {
            let delivered = channel.receive(MAX_QUESTION_BYTES).ok();
            outbox.set_ended(true);
            delivered
        };
        thread::Builder::new().name("audit-end".into()).spawn(await_outcome).context(cannot)
    }

    /// Returns when the process has ended, or must be made to.
    fn feed(&mut self, channel: &Channel, mut when_idle: impl FnMut()) {
        let (mut is_finishing, mut heard, mut silent_seconds) = (false, 0, 0);
        loop {
            let messages = match self.outbox.next(is_finishing, SECOND) {
                Next::Restart => return,
                Next::Send(messages) => messages,
                Next::Finish => vec![Message::Finish],
                // Seconds are counted and not measured, since `run` stops with its command.
                Next::Idle => {
                    when_idle();
                    let asked = self.answers.pipeline_questions.load(Relaxed);
                    let is_silent = std::mem::replace(&mut heard, asked) == asked && !is_finishing;
                    silent_seconds = if is_silent { silent_seconds + 1 } else { 0 };
                    if silent_seconds < STALL_SECONDS {
                        continue;
                    }
                    return warn!("the audit process has stalled for {STALL_SECONDS} seconds");
                }
            };
            for message in &messages {
                match message {
                    Message::Finish => is_finishing = true,
                    Message::Missed(count) => self.sent += count,
                    Message::Record(_) | Message::BrokerRecord(..) => self.sent += 1,
                }
            }
            let encoded = messages.iter().map(Message::encode).collect::<Result<Vec<_>, _>>();
            if !encoded.is_ok_and(|encoded| channel.send_all(&encoded).is_ok()) {
                return;
            }
        }
    }
}
