//! `enforcer broker`: the bundled broker, alone or on behalf of `run`.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use broker::{Broker, Config, Log};
use ipnet::{IpNet, Ipv6Net};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use policy::Site;
use sd_notify::NotifyState;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::control::policy_file;
use crate::run::broker_process::Message;
use audit::RequestLog;
use audit::sink::{LogFile, Rotation};
use linux::host;
use tracing::{info, warn};

const ROTATION: Rotation = Rotation { max_bytes: 100 << 20, keep: 9 };
const MOST_THREADS: usize = 4;
/// In effect no limit. Each tenant has its own, and a shared one would let a few hold up the rest.
const MOST_BLOCKING_THREADS: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The broker's configuration
    #[arg(long, value_name = "FILE", default_value = "/etc/enforcer/broker.toml")]
    config: PathBuf,
    /// Append records to this file, as JSON Lines. `-` is standard output
    #[arg(long, value_name = "FILE", default_value = "-")]
    log: PathBuf,
    /// Validate the configuration, and exit
    #[arg(long)]
    check: bool,
    /// These three are how `run` starts it. See [`crate::run::broker_process`].
    #[arg(long, hide = true, conflicts_with_all = ["config", "log", "check"])]
    for_site: Vec<Site>,
    #[arg(long, hide = true, requires = "for_site")]
    internal_network: Vec<IpNet>,
    #[arg(long, hide = true, requires = "for_site")]
    nat64_prefix: Vec<Ipv6Net>,
    /// How the broker starts itself, to strip one page.
    #[arg(long, hide = true)]
    strip_html: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.strip_html {
        broker::strip_standard_input().context("cannot strip the page")?;
        return Ok(ExitCode::SUCCESS);
    }
    if !args.for_site.is_empty() {
        let token = io::stdin().lines().next().context("no token was given")??;
        let mut config = Config::of_sites(args.for_site, &token);
        config.internal_networks = args.internal_network;
        config.nat64_prefixes = args.nat64_prefix;
        // Its input ends when `run` does, however that happens.
        thread::spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            nix::sys::signal::kill(nix::unistd::getpid(), nix::sys::signal::SIGTERM)
        });
        let (log, writer) = RequestLog::through(|it| Message::Request(Box::new(it)).send());
        serve(config, log, |address| Message::Listening(address).send())?;
        writer.finish();
        return Ok(ExitCode::SUCCESS);
    }

    let name = policy_file::name(&args.config);
    let config = read(&args.config).with_context(|| format!("cannot use {name}"))?;
    if args.check {
        warn(&config.warnings());
        println!("{name} is valid");
        return Ok(ExitCode::SUCCESS);
    }
    let (log, writer) = RequestLog::start(LogFile::exclusive(&args.log, Some(ROTATION))?)?;
    serve(config, log, |address| {
        info!("the broker is listening on {address}");
        // It waits while systemd's socket is full.
        thread::spawn(|| sd_notify::notify(&[NotifyState::Ready]));
    })?;
    writer.finish();
    Ok(ExitCode::SUCCESS)
}

fn warn(warnings: &[String]) {
    for warning in warnings {
        warn!("{warning}");
    }
}

fn read(path: &Path) -> Result<Config> {
    let contents = policy_file::broker_config::read(path)?;
    warn(contents.warning.as_slice());
    Config::parse_file(&policy_file::name(path), &contents.bytes, path.parent().unwrap_or(path))
}

/// Returns on SIGINT or SIGTERM, once every open request has its record.
fn serve(config: Config, log: Log, ready: impl FnOnce(SocketAddr)) -> Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    let threads = thread::available_parallelism()?.get().min(MOST_THREADS);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .max_blocking_threads(MOST_BLOCKING_THREADS)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async {
        let [interrupt, terminate] = [SignalKind::interrupt(), SignalKind::terminate()].map(signal);
        let (mut interrupt, mut terminate, address) = (interrupt?, terminate?, config.listen);
        let broker = Broker::new(config, host::addresses()?, log)?;
        warn(broker.warnings());
        let listener = TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
        ready(listener.local_addr()?);
        tokio::select! {
            Err(error) = tokio::spawn(broker.serve(listener)) => Err(error.into()),
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
        }
    });
    // Work on an answer or a file cannot be cancelled, and is not waited for.
    runtime.shutdown_timeout(Duration::from_secs(2));
    outcome
}
