//! The audit process, from its set-up to its last record.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;

use anyhow::{Context, Result, bail};
use linux::instances::Instances;
use linux::worker::{self, Access, Channel};
use loader::{Captures, Events, TaskEvents};
use records::{Entry, Loss};

use crate::activity::Workloads;
use crate::pipeline::{Pipeline, TICK};
use crate::protocol::{Controller, Message, Setup, SinkSetup};
use crate::queue::{Queue, Queued};
use crate::sink::{self};
use crate::sink_worker::SinkHandle;
use crate::{http, metrics};

/// Batches of messages for each tick. Past it the controller queues them, and then the broker waits.
const MAX_BATCHES: usize = 8;

struct Audit {
    pipeline: Pipeline,
    /// How many messages have left no record since the last that did.
    unrecorded: u64,
    /// Keeps the next daemon's audit from starting before this one is dead.
    _lock: OwnedFd,
}

/// The whole life of `enforcer worker audit`.
pub fn serve(channel: &Channel) -> Result<()> {
    let (setup, files) = channel.receive_trusted()?;
    let audit = Audit::start(setup, files);
    channel.send(&audit.as_ref().map(drop).map_err(|error| format!("{error:#}")))?;
    // If it has failed, the controller says why.
    let Ok(mut audit) = audit else { return Ok(()) };

    let (sender, inbox) = mpsc::sync_channel(MAX_BATCHES);
    let incoming = channel.try_clone()?;
    thread::Builder::new().name("inbox".into()).spawn(move || {
        incoming.batches(usize::MAX).try_for_each(|batch| {
            let messages = batch.iter().map(|message| Message::decode(message));
            sender.send(messages.collect::<Option<_>>()?).ok()
        })
    })?;
    linux::memory::release_start_up_code();
    audit.run(&inbox)?;
    Ok(channel.send(&audit.pipeline.finish())?)
}

impl Audit {
    fn start(setup: Setup, files: Vec<OwnedFd>) -> Result<Self> {
        let mut files = files.into_iter();
        let mut file = || files.next().context("cannot start the audit: too many open files");
        let (lock, events, captures) = (file()?, Events::open(file()?)?, Captures::open(file()?)?);
        let tasks = setup.has_ancestry.then(|| TaskEvents::open(file()?)).transpose()?;
        let for_activity = file()?.into();
        let mut controller = || anyhow::Ok(Arc::new(Controller(file()?.into())));
        let (for_pipeline, instances) = (controller()?, Instances::new()?);
        let network = setup.sinks.iter().any(|(sink, _)| matches!(sink, SinkSetup::Otlp(_)));
        let mut opened = Vec::new();
        let queues: Vec<Arc<Queue>> = setup.sinks.iter().map(|_| Arc::default()).collect();
        let anchors: Vec<_> = (setup.sinks.iter().zip(&queues))
            .filter(|((sink, _), _)| matches!(sink, SinkSetup::Journald | SinkSetup::Otlp(_)))
            .map(|(_, queue)| Arc::clone(queue))
            .collect();
        for ((sink, progress), queue) in setup.sinks.into_iter().zip(queues) {
            let controller = controller()?;
            let sink = sink::open(sink, setup.format, &controller, &anchors)?;
            opened.push((sink, (queue, controller), progress));
        }

        // Up to here, nothing has been read that a workload could influence.
        worker::confine(Access { network, ..Access::default() })?;

        let mut sinks = Vec::new();
        for (sink, ends, progress) in opened {
            sinks.push(SinkHandle::start(sink, ends, progress, setup.given)?);
        }
        let outputs = (sinks, Workloads::serve(for_activity)?);
        let pipeline = Pipeline::new(
            for_pipeline,
            (events, captures, tasks),
            instances,
            outputs,
            setup.budget,
        );
        if setup.has_metrics {
            http::serve(controller()?, metrics::Source::new(&pipeline))?;
        }
        Ok(Self { pipeline, unrecorded: 0, _lock: lock })
    }

    /// Returns when the controller says to finish.
    fn run(&mut self, inbox: &Receiver<Vec<Message>>) -> Result<()> {
        let mut is_finishing = false;
        while !is_finishing {
            let first = inbox.recv_timeout(TICK);
            if matches!(first, Err(RecvTimeoutError::Disconnected)) {
                bail!("the audit has lost its controller");
            }
            let messages: Vec<_> =
                first.into_iter().chain(inbox.try_iter()).take(MAX_BATCHES).flatten().collect();
            // The decisions that were made before these records come first.
            self.pipeline.tick();
            let mut records = Vec::new();
            for message in messages {
                match message {
                    Message::Record(entry) => records.push(Queued { entry: *entry, messages: 1 }),
                    Message::BrokerRecord(profile, json) => {
                        self.unrecorded += 1;
                        for entry in self.pipeline.broker_report(&profile, &json) {
                            records.push(Queued {
                                entry,
                                messages: std::mem::take(&mut self.unrecorded),
                            });
                        }
                    }
                    Message::Missed(count) => records.push(lost(count)),
                    Message::Finish => is_finishing = true,
                }
            }
            self.pipeline.send(records);
        }
        Ok(())
    }
}

fn lost(messages: u64) -> Queued {
    Queued { entry: Entry::lost(Loss::Sink, (0, messages), None), messages }
}
