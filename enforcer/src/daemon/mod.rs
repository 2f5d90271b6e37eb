//! The daemon: follows cgroups, addresses and the policy file, proves its work, and exports records.
//!
//! It holds no state that enforcement needs. Stopping it at any instant changes no verdict, and it
//! never detaches anything.

mod controller;
mod health;
mod http;
mod journal;
mod metrics;
mod monitor;
mod notify;
mod privileges;
mod prover;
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
use self::health::Health;
use self::journal::Journal;
use self::monitor::Heartbeat;
use self::prover::Prover;
use self::source::Source;
use self::triggers::Triggers;
use audit::Pipeline;
use audit::sink::Sink;
use kubernetes::Watch;
use linux::cgroup::Root;
use linux::stderr;
use loader::{Lock, Size, StateDir, Store, Writer};
use tracing::info;

/// How often every link is checked. With so many that this would be costly, it is less often.
const CHECK: Duration = Duration::from_secs(2);
/// An editor saves in several steps, and the file is read once they have had time to finish.
const SAVE: Duration = Duration::from_millis(50);

pub struct Settings {
    pub root: Root,
    pub state_dir: PathBuf,
    pub policy: PathBuf,
    pub sinks: Vec<Box<dyn Sink>>,
    pub budget: u32,
    pub metrics: Option<SocketAddr>,
    /// Zero turns the proof off.
    pub prove_every: Duration,
    /// This machine's name in a Kubernetes cluster.
    pub node: Option<String>,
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
    let listener = settings.metrics.map(http::Listener::bind).transpose()?;
    privileges::keep_only_what_is_needed(settings.enter_namespaces)?;
    stderr::start_writer()?;
    let health = Arc::new(Health::default());
    let heartbeat = Heartbeat::monitor(Arc::clone(&health))?;

    triggers.cluster = settings.node.as_deref().map(Watch::start).transpose()?.map(Arc::new);
    let source = Source { path: path.clone(), cluster: triggers.cluster.clone(), model: None };
    let pinned = Store::open(&dir)?.filter(|it| matches!(it.policy(), Ok(Some(_))));
    let first = match (source.load(root, &dir, pinned.as_ref()), pinned) {
        (Err(error), None) => return Err(error),
        (first, _) => first,
    };
    drop(Writer::open(&dir, Size::Full)?);
    let store = Arc::new(Store::open(&dir)?.context("the pins vanished as they were made")?);
    let pipeline =
        Pipeline::start(Arc::clone(&store), root.clone(), settings.sinks, settings.budget)?;
    if let Some(listener) = listener {
        let metrics = metrics::Source::new(&store, &health, &pipeline);
        http::serve(listener, metrics, Arc::clone(&health))?;
    }
    let (journal, audit) = Journal::start(pipeline, Arc::clone(&store))?;

    let mut controller = Controller::new(source, &store, root, &journal, &health)?;
    let ending = controller.start(first, &mut triggers.cgroups).and_then(|()| {
        let prover = Prover::start(&store, root, &journal, &health, settings.prove_every)?;
        follow(&mut controller, &mut triggers, &prover, &store, &health, &heartbeat)
    });
    audit.finish();
    match ending? {
        Ending::Asked => Ok(()),
        Ending::StateGone => {
            info!("the pinned state was removed, so nothing may be enforced; starting again");
            stderr::flush();
            drop(owner);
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
) -> Result<Ending> {
    let mut check_at = Instant::now() + CHECK;
    let mut reload_at = None;
    loop {
        heartbeat.beat();
        let due = reload_at.map_or(check_at, |at| check_at.min(at));
        let fired = triggers.wait(due.saturating_duration_since(Instant::now()))?;
        heartbeat.beat();
        let now = Instant::now();
        if fired.stop {
            health.systemd.tell(&NotifyState::Stopping);
            return Ok(Ending::Asked);
        }
        // Pins that cannot be opened, as for want of descriptors, have not gone.
        if !store.is_current() && Store::open(store.dir()).is_ok() {
            return Ok(Ending::StateGone);
        }
        if fired.policy {
            reload_at = reload_at.or(Some(now + SAVE));
        }
        if fired.hang_up || reload_at.is_some_and(|at| at <= now) {
            reload_at = None;
            triggers.policy.renew();
            controller.reload(&mut triggers.cgroups);
        } else if now >= check_at {
            if controller.check(&mut triggers.cgroups) {
                prover.prove_now();
            }
            check_at = now + CHECK.max(50 * now.elapsed()).min(5 * CHECK);
            health.systemd.tell(&NotifyState::Watchdog);
        } else if fired.world {
            controller.follow(&mut triggers.cgroups);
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
