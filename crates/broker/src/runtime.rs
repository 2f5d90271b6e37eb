//! Runs a broker on threads of its own, until it is told to stop.

use std::net::{IpAddr, SocketAddr};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

use crate::config::Config;
use crate::record::{EventLog, Log, requests_only};
use crate::standalone::Broker;

const MOST_THREADS: usize = 4;
/// In effect no limit. Each tenant has its own, and a shared one would let a few hold up the rest.
const MOST_BLOCKING_THREADS: usize = 1 << 20;
/// Work on an answer or a file cannot be cancelled, and is waited for no longer than this.
pub(crate) const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

/// `caller_blocks` says that the thread which calls `block_on` also reads files, and so must run no task.
pub(crate) fn build(caller_blocks: bool) -> Result<Runtime> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let threads = thread::available_parallelism()?.get().min(MOST_THREADS);
    let mut builder = match threads == 1 && !caller_blocks {
        true => Builder::new_current_thread(),
        false => Builder::new_multi_thread(),
    };
    builder.worker_threads(threads).max_blocking_threads(MOST_BLOCKING_THREADS);
    Ok(builder.enable_all().build()?)
}

/// As [`run_reloading`], for a configuration that cannot be read again.
pub fn run(
    config: Config,
    host_addresses: Vec<IpAddr>,
    log: Log,
    ready: impl FnOnce(SocketAddr, &Broker) -> Result<()>,
) -> Result<()> {
    run_reloading(config, || bail!("it has no file"), host_addresses, log, ready)
}

/// As [`run_with_events`], for a log that takes only what has ended.
pub fn run_reloading(
    config: Config,
    reread: impl Fn() -> Result<Config>,
    host_addresses: Vec<IpAddr>,
    log: Log,
    ready: impl FnOnce(SocketAddr, &Broker) -> Result<()>,
) -> Result<()> {
    run_with_events(config, reread, host_addresses, requests_only(log), ready)
}

/// Loads what `reread` gives on SIGHUP. On SIGINT or SIGTERM it drains, and returns once every
/// request has its record. `ready` is given the address that the broker listens on, and the broker.
pub fn run_with_events(
    config: Config,
    reread: impl Fn() -> Result<Config>,
    host_addresses: Vec<IpAddr>,
    log: EventLog,
    ready: impl FnOnce(SocketAddr, &Broker) -> Result<()>,
) -> Result<()> {
    let runtime = build(true)?;
    let outcome = runtime.block_on(async {
        let [interrupt, terminate, hang_up] =
            [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
        let (mut interrupt, mut terminate, mut hang_up) = (interrupt?, terminate?, hang_up?);
        let mut stop = async || {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        };
        let address = config.listen;
        let broker = Broker::with_events(config, host_addresses, log)?;
        let listener = TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
        ready(listener.local_addr()?, &broker)?;
        let mut serving = tokio::spawn(broker.serve_until_drain(listener));
        loop {
            tokio::select! {
                ended = &mut serving => return Ok(ended?),
                _ = hang_up.recv() => reload(&broker, address, reread()),
                () = stop() => break,
            }
        }
        broker.server.drain();
        let limit = broker.limits().drain_seconds;
        tokio::select! {
            () = broker.server.drained() => {}
            () = stop() => {}
            () = tokio::time::sleep(Duration::from_secs(limit.into())) => {
                warn!("ending the requests that are still open after {limit} s");
            }
        }
        Ok(())
    });
    runtime.shutdown_timeout(SHUTDOWN_TIMEOUT);
    outcome
}

fn reload(broker: &Broker, listening: SocketAddr, config: Result<Config>) {
    let warnings = config.and_then(|config| {
        ensure!(config.listen == listening, "`listen` has changed\nhelp: restart the broker");
        broker.reload(config)
    });
    match warnings {
        Ok(warnings) => {
            warnings.iter().for_each(|warning| warn!("{warning}"));
            info!("loaded the configuration");
        }
        Err(error) => info!("REFUSED the configuration, and the last good one holds: {error:#}"),
    }
}
