//! `enforcer run`: confines one command, and reports on it while it runs.

mod profile;
mod supervise;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result};
use enforcer_common::Verdict;
use ipnet::{IpNet, Ipv6Net};
use policy::{Rule, Site};

use super::{Budget, Places};
use crate::run::broker_process::{BrokerProcess, Requests};
use crate::run::session::Session;
use audit::sink::{LogFile, Sink, Terminal};
use audit::{Pipeline, TICK};
use linux::stderr;
use loader::{StateDir, Store};
use sandbox::{Account, Launch, Log};
use tracing::{info, warn};

/// The status when `run` itself fails, as with `docker run`. It always means that nothing ran.
pub const FAILED: u8 = 125;

#[derive(clap::Args)]
pub struct Args {
    /// Start from a profile of this policy. Without one, everything is denied
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// The profile to use, if the policy has several
    #[arg(long, value_name = "NAME", requires = "policy")]
    profile: Option<String>,
    /// Start the bundled broker, and let it visit this: `pypi.org`, `*.pypi.org` or `public`
    #[arg(long, value_name = "SITE", conflicts_with = "broker")]
    allow_host: Vec<Site>,
    /// Allow an HTTP proxy, and point the proxy variables at it. A name is resolved once
    #[arg(long, value_name = "HOST:PORT")]
    broker: Vec<String>,
    /// Allow a DNS server
    #[arg(long, value_name = "ADDR[:PORT]", value_parser = policy::parse_resolver)]
    resolver: Vec<SocketAddr>,
    /// Allow more, such as `public:443`, `10.0.0.5:5432` or `10.1.0.0/16:53/udp`
    #[arg(long, value_name = "RULE")]
    allow: Vec<Rule>,
    /// Let the command reach its own loopback servers
    #[arg(long)]
    own_loopback: bool,
    /// Deny nothing, and report what would be denied
    #[arg(long)]
    audit: bool,
    /// Run as this user: NAME, UID or UID:GID [default: the caller, or nobody for root]
    #[arg(long, value_name = "USER")]
    user: Option<String>,
    /// Let it read this. With --read, --write or --hide, all else is closed but the system's programs
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Let it read and change this
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Close this, within what it may read or write
    #[arg(long, value_name = "PATH")]
    hide: Vec<PathBuf>,
    /// Leave this Unix socket of the host within reach
    #[arg(long, value_name = "PATH")]
    allow_socket: Vec<PathBuf>,
    /// Append every record to this file, as JSON Lines. `-` is standard output
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    #[command(flatten)]
    budget: Budget,
    /// Print no denials
    #[arg(long, short)]
    quiet: bool,
    /// Exit with 1 if the command succeeded but something was denied, or would have been
    #[arg(long)]
    fail_on_deny: bool,
    #[arg(long, hide = true)]
    caller_env: Option<u32>,
    #[arg(long, hide = true)]
    internal_network: Vec<IpNet>,
    #[arg(long, hide = true)]
    nat64_prefix: Vec<Ipv6Net>,
    #[arg(long, hide = true)]
    internal_domain: Vec<String>,
    #[arg(long, hide = true)]
    record_only_denied: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(args: Args, places: &Places) -> Result<ExitCode> {
    let root = places.root()?;
    if !nix::unistd::geteuid().is_root() {
        return Err(sandbox::elevate());
    }
    let account = Account::choose(args.user.as_deref())?;
    let environment = sandbox::caller_environment(args.caller_env)?;
    let mut policy = profile::policy(&args, &account)?;
    let mut sinks: Vec<Box<dyn Sink>> = Vec::new();
    let mut log = None;
    if let Some(path) = &args.log {
        let sink = LogFile::shared(path, sandbox::sudo_caller())?;
        log = (path != Path::new("-")).then(|| Log::new(path, sink.file())).transpose()?;
        sinks.push(Box::new(sink));
    }
    if !args.quiet {
        sinks.push(Box::new(Terminal::default()));
    }

    let wants_broker = !policy.profiles[0].allow_hosts.is_empty();
    let broker_process =
        wants_broker.then(|| BrokerProcess::start(sibling(&args, places, log.as_ref())?, &policy));
    let mut broker_process = broker_process.transpose().context("cannot start the broker")?;
    let brokers = &mut policy.profiles[0].brokers;
    brokers.splice(..0, broker_process.as_ref().map(|it| it.address));
    let login =
        broker_process.as_ref().map(|it| format!("agent:{}@", it.token)).unwrap_or_default();
    let broker = brokers.first().map(|address| format!("http://{login}{address}"));

    let session = Session::create(&StateDir::create(&places.state_dir)?, &root, &policy)?;
    let store = Arc::new(session.store()?);
    let launch = Launch {
        command: args.command,
        account,
        environment,
        broker,
        own_loopback: policy.profiles[0].own_loopback,
        cgroup: &session.cgroup,
        files: policy.profiles[0].files.clone(),
        allow_sockets: args.allow_socket,
        log: log.as_ref(),
    };
    let mut requests = Requests::new(&policy.profiles[0].name, &session.cgroup)?;
    // Threads start only after the fork.
    let outcome = launch.spawn(|| {
        stderr::start_writer()?;
        session.kill_on_panic()?;
        broker_process.as_mut().map(BrokerProcess::listen).transpose()?;
        Pipeline::start(Arc::clone(&store), root, sinks, args.budget.record_budget)
    });
    let outcome = outcome.map(|(mut child, mut audit)| {
        let status = supervise::until_the_end(&mut child, &session, || {
            audit.tick();
            audit.send(requests.describe(broker_process.iter().flat_map(BrokerProcess::decisions)));
        });
        (status, child, audit)
    });
    if let Err(error) = session.close() {
        warn!("{error:#}; it stays confined until the next run cleans up");
    }
    let (status, mut child, audit) = match outcome {
        Ok(ended) => ended,
        Err(error) => {
            info!("{error}");
            while broker_process.as_mut().and_then(|broker| broker.wind_down(TICK)).is_some() {}
            return Ok(error.exit_code().into());
        }
    };

    if let Some(broker_process) = broker_process {
        supervise::finish_broker(broker_process, &mut child, &mut requests, &audit);
    }
    if !supervise::finish_log(audit, &mut child) {
        warn!("the log is incomplete");
    }
    log.inspect(Log::warn_if_moved);
    if args.fail_on_deny && status.success() {
        match denials(&store).map(|denied| denied + requests.denied) {
            Ok(0) => return Ok(ExitCode::SUCCESS),
            Ok(denied) => info!("failing for --fail-on-deny: the policy refused {denied} attempts"),
            Err(error) => info!("failing for --fail-on-deny: cannot count the denials: {error:#}"),
        }
        return Ok(ExitCode::FAILURE);
    }
    Ok(sandbox::exit_like(status))
}

fn denials(store: &Store) -> Result<u64> {
    let refused = [Verdict::DENY, Verdict::WOULD_DENY].map(|verdict| usize::from(verdict.0));
    let tallies = store.counters().workloads()?;
    Ok(tallies.iter().flat_map(|(_, it)| refused.map(|at| it.verdicts[at])).sum())
}

/// Another `enforcer run`, in the same instance and with the same log.
fn sibling(args: &Args, places: &Places, log: Option<&Log>) -> Result<Command> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("enforcer").args(["run", "--state-dir"]).arg(path::absolute(&places.state_dir)?);
    command.arg("--cgroup-root").arg(places.root()?.top()?.path);
    command.arg(format!("--record-budget={}", args.budget.record_budget));
    match (log, &args.log) {
        (Some(log), _) => command.arg("--log").arg(log.path_for_others()?).stdout(Stdio::null()),
        (None, Some(_)) => command.arg("--log=-"),
        (None, None) => command.stdout(Stdio::null()),
    };
    Ok(command)
}
