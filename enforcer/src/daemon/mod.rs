//! The daemon: follows cgroups, addresses and the policy file, proves its work, and exports records.
//!
//! It holds no state that enforcement needs. Stopping it at any instant changes no verdict, and it
//! never detaches anything.

mod controller;
mod drain;
mod health;
mod monitor;
mod notify;
mod privileges;
mod prover;
mod schedule;
mod source;
mod triggers;
mod watch;

use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use sd_notify::NotifyState;

use self::controller::Controller;
use self::drain::Drain;
use self::health::Health;
use self::monitor::Heartbeat;
use self::prover::Prover;
use self::schedule::{Action, Schedule};
use self::source::Source;
use self::triggers::Triggers;
use crate::control::brokers::Home;
use crate::control::journal::Journal;
use crate::control::socket::{Call, Server};
use audit::controller::{Audit, Destination, Listener, Metrics, ProcessTracker};
use audit::sink::{Format, Signer};
use kubernetes::Watch;
use linux::cgroup::Root;
use linux::stderr;
use loader::{Lock, Size, StateDir, Store, Writer};
use tracing::{info, warn};

/// How long a sink may stall at a stop. What it has not taken is declared lost at the next start.
const STUCK_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a stop may take in all, while the sinks keep taking records.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Settings {
    pub root: Root,
    pub state_dir: PathBuf,
    pub policy: PathBuf,
    pub sinks: Vec<Destination>,
    pub format: Format,
    pub budget: u32,
    /// `None` if records are to have no ancestry at all.
    pub ancestry_with_args: Option<bool>,
    pub metrics: Option<SocketAddr>,
    /// Zero turns the proof off.
    pub prove_every: Duration,
    /// How long a stop waits for the connections of brokers that cannot outlast the daemon.
    pub drain_timeout: Duration,
    /// This machine's name in a Kubernetes cluster.
    pub node: Option<String>,
    pub pod_ranges: Option<kubernetes::ObjectName>,
    pub enter_namespaces: bool,
}

enum Ending {
    Asked,
    /// Someone removed the pinned maps.
    StateGone,
}

pub fn run(settings: Settings) -> Result<()> {
    let (root, path) = (&settings.root, &settings.policy);
    // Before any thread starts, so that each inherits the signal mask and the capabilities.
    let mut triggers = Triggers::new(path)?;
    let dir = StateDir::create(&settings.state_dir)?;
    let owner = own(&dir)?;
    triggers.cgroups.follow_commands(&dir)?;
    let listener = settings.metrics.map(Listener::bind).transpose()?;
    privileges::keep_only_what_is_needed(settings.enter_namespaces)?;
    stderr::start_writer()?;
    let health = Arc::new(Health::default());
    let heartbeat = Heartbeat::monitor(Arc::clone(&health))?;

    let follow_cluster = |node| Watch::start_with_ranges(node, settings.pod_ranges.clone());
    triggers.cluster = settings.node.as_deref().map(follow_cluster).transpose()?;
    let source = Source { path: path.clone(), cluster: triggers.cluster.clone(), model: None };
    let pinned = Store::open(&dir)?.filter(|store| matches!(store.policy(), Ok(Some(_))));
    let first = match (source.load(root, &dir, pinned.as_ref()), pinned) {
        (Err(error), None) => return Err(error),
        (first, _) => first,
    };
    drop(Writer::open(&dir, Size::Full)?);
    let store = Arc::new(Store::open(&dir)?.context("the pins vanished as they were made")?);
    let served = Arc::clone(&health);
    let metrics =
        listener.map(|listener| Metrics { listener, health: Box::new(move || served.read()) });
    let (sinks, budget) = (settings.sinks, settings.budget);
    let (format, signer) = (settings.format, Signer::for_daemon());
    let processes =
        settings.ancestry_with_args.and_then(|args| ProcessTracker::start(Size::Full, args));
    let audit = audit::controller::Settings {
        sinks,
        format,
        signer,
        budget,
        metrics,
        processes: processes.clone(),
    };
    let audit = Audit::start(&store, root, audit);
    let outbox = audit.as_ref().map_or_else(|_| Arc::default(), Audit::outbox);
    let journal = Journal::new(Arc::clone(&outbox), &store)?;
    let activity = audit.as_ref().map(Audit::activity).unwrap_or_default();
    triggers.control = Server::start(&dir, &dir, root, activity);

    let mut controller = Controller::new(source, &store, root, &journal, &health)?;
    controller.track(processes);
    // With no audit, the brokers keep their records.
    if audit.is_ok() {
        controller.brokers().relay_to(outbox)?;
    }
    let started = controller.start(first, &mut triggers.cgroups);
    // Only now, so that an audit which cannot start leaves no cgroup open.
    let audit = audit?;
    let takes_brokers_along = Home::ends_with_the_controller();
    let drain =
        Drain::new(if takes_brokers_along { settings.drain_timeout } else { Duration::ZERO });
    let ending = started.and_then(|()| {
        let prover = Prover::start(&store, root, &journal, &health, settings.prove_every)?;
        linux::memory::release_start_up_code();
        follow(&mut controller, &mut triggers, &prover, &store, &health, &heartbeat, drain)
    });
    if takes_brokers_along
        && !matches!(ending, Ok(Ending::StateGone))
        && !controller.brokers().finish(broker::FINISH_TIMEOUT + STUCK_TIMEOUT)
    {
        warn!("a broker did not finish, so its last records are lost");
    }
    controller.brokers().let_go(STUCK_TIMEOUT);
    let stopping = Instant::now();
    if !audit.finish(STUCK_TIMEOUT, || stopping.elapsed() > STOP_TIMEOUT) {
        warn!("a sink did not finish; the next start will report what it lost");
    }
    match ending? {
        Ending::Asked => Ok(()),
        Ending::StateGone => {
            info!("the pinned state was removed, so nothing may be enforced; starting again");
            stderr::flush();
            drop((triggers, owner));
            let mut again = std::process::Command::new(std::env::current_exe()?);
            Err(again.args(std::env::args_os().skip(1)).exec()).context("cannot start again")
        }
    }
}

fn follow(
    controller: &mut Controller,
    triggers: &mut Triggers,
    prover: &Prover,
    store: &Store,
    health: &Health,
    heartbeat: &Heartbeat,
    mut drain: Drain,
) -> Result<Ending> {
    let mut schedule = Schedule::new(Instant::now());
    loop {
        heartbeat.beat();
        let (mut fired, calls) =
            triggers.wait(drain.timeout(schedule.timeout(Instant::now())), controller.brokers())?;
        heartbeat.beat();
        // First, since a change forgets the rules that have run out.
        fired.reload |= controller.has_expired_rules();
        let mut waiting = Vec::new();
        for call in calls {
            match call {
                Call::Reload(reply) => waiting.push(reply),
                Call::Amend(request, reply) => {
                    reply.send(
                        controller
                            .amend(&request, &mut triggers.cgroups)
                            .map_err(|error| format!("{error:#}")),
                    );
                }
                Call::QuarantineChanged(flows, reply) => {
                    controller.record_revoked(flows, &mut triggers.cgroups);
                    reply.send(Ok(String::new()));
                }
            }
        }
        if fired.stop {
            health.systemd.tell(&NotifyState::Stopping);
        }
        if drain.is_over(fired.stop, Instant::now(), || controller.brokers().wind_down()) {
            return Ok(Ending::Asked);
        }
        // Pins that cannot be opened, as for want of descriptors, have not gone.
        if !store.is_current() && Store::open(store.dir()).is_ok() {
            // Starting again would forget the request to stop.
            return Ok(if drain.is_asked() { Ending::Asked } else { Ending::StateGone });
        }
        let now = Instant::now();
        match schedule.next(&fired, now) {
            Action::Reload => {
                triggers.policy.renew();
                let outcome = controller.reload(&mut triggers.cgroups);
                waiting.into_iter().for_each(|reply| reply.reloaded(&outcome));
            }
            Action::Check => {
                if controller.check(&mut triggers.cgroups) {
                    prover.prove_now();
                }
                schedule.checked(now, now.elapsed());
                health.systemd.tell(&NotifyState::Watchdog);
            }
            Action::Follow => controller.follow(&mut triggers.cgroups),
            Action::Nothing => {}
        }
    }
}

/// A command that is only passing, or a daemon that is just dying, gets a moment to let go.
fn own(dir: &StateDir) -> Result<Lock> {
    let started = Instant::now();
    loop {
        if let Some(lock) = dir.try_own()? {
            return Ok(lock);
        }
        if started.elapsed() > Duration::from_secs(2) && dir.try_borrow()?.is_none() {
            bail!(
                "cannot lock {}: another daemon is running there\n\
                 help: stop it, which changes no verdict, or give this one its own --state-dir",
                dir.path().display()
            );
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}
