//! Runs a broker on threads of its own, until it is told to stop.

use std::net::{IpAddr, SocketAddr};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing::warn;

use crate::config::Config;
use crate::record::Log;
use crate::server::Broker;

const MOST_THREADS: usize = 4;
/// In effect no limit. Each tenant has its own, and a shared one would let a few hold up the rest.
const MOST_BLOCKING_THREADS: usize = 1 << 20;
/// Work on an answer or a file cannot be cancelled, and is waited for no longer than this.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

/// Returns on SIGINT or SIGTERM, once every open request has its record. `ready` is given the
/// address that the broker listens on, and the broker.
pub fn run(
    config: Config,
    host_addresses: Vec<IpAddr>,
    log: Log,
    ready: impl FnOnce(SocketAddr, &Broker) -> Result<()>,
) -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(thread::available_parallelism()?.get().min(MOST_THREADS))
        .max_blocking_threads(MOST_BLOCKING_THREADS)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async {
        let [interrupt, terminate] = [SignalKind::interrupt(), SignalKind::terminate()].map(signal);
        let (mut interrupt, mut terminate, address) = (interrupt?, terminate?, config.listen);
        // By default the signal would end the process, and its open tunnels would have no record.
        let mut hang_up = signal(SignalKind::hangup())?;
        tokio::spawn(async move {
            while hang_up.recv().await.is_some() {
                warn!("the broker ignores SIGHUP\nhelp: restart it to load another configuration");
            }
        });
        let broker = Broker::new(config, host_addresses, log)?;
        let listener = TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
        ready(listener.local_addr()?, &broker)?;
        tokio::select! {
            Err(error) = tokio::spawn(broker.serve(listener)) => Err(error.into()),
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
        }
    });
    runtime.shutdown_timeout(SHUTDOWN_TIMEOUT);
    outcome
}
