//! `enforcer run`: confines one command, and reports on it while it runs.

use std::ffi::OsString;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use enforcer_common::Verdict;
use ipnet::{IpNet, Ipv6Net};
use policy::{BrokerError, Mode, Policy, Profile, Rule, Site, Workloads};

use super::{Budget, Places};
use crate::audit::sink::{LogFile, Sink, Terminal};
use crate::audit::{Pipeline, TICK};
use crate::companion::{Companion, Requests};
use crate::enclosure::Enclosure;
use crate::kernel::StateDir;
use crate::policy_file::{self, Trust};
use crate::sandbox::{self, Account, Child, Launch};
use crate::text::say;

/// The status when `run` itself fails, as with `docker run`.
pub const FAILED: u8 = 125;
const REFRESH: Duration = Duration::from_secs(1);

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
    let mut policy = policy(&args, &account)?;
    let mut sinks: Vec<Box<dyn Sink>> = Vec::new();
    if let Some(path) = &args.log {
        sinks.push(Box::new(LogFile::shared(path)?));
    }
    if !args.quiet {
        sinks.push(Box::new(Terminal::default()));
    }

    let wants_broker = !policy.profiles[0].allow_hosts.is_empty();
    let companion = wants_broker.then(|| Companion::start(sibling(&args, places)?, &policy));
    let mut companion = companion.transpose().context("cannot start the broker")?;
    let brokers = &mut policy.profiles[0].brokers;
    brokers.splice(..0, companion.as_ref().map(|it| it.address));
    let login = companion.as_ref().map(|it| format!("agent:{}@", it.token)).unwrap_or_default();
    let broker = brokers.first().map(|address| format!("http://{login}{address}"));

    let enclosure = Enclosure::create(&StateDir::create(&places.state_dir)?, &root, &policy)?;
    let store = Arc::new(enclosure.store()?);
    let launch = Launch {
        command: args.command,
        account,
        environment,
        broker,
        own_loopback: policy.profiles[0].own_loopback,
        cgroup: enclosure.cgroup.path.clone(),
        files: policy.profiles[0].files.clone(),
        allow_sockets: args.allow_socket,
    };
    let mut requests = Requests::new(&policy.profiles[0].name, &enclosure.cgroup)?;
    // The sinks' threads start after the fork. What happens meanwhile waits in the ring buffer.
    let outcome = launch.spawn().map(|child| {
        let mut audit =
            Pipeline::start(Arc::clone(&store), root, sinks, args.budget.record_budget)?;
        companion.as_mut().map(Companion::listen).transpose()?;
        let tick = || {
            audit.tick();
            audit.send(requests.describe(companion.iter().flat_map(Companion::decisions)));
        };
        anyhow::Ok((supervise(child, &enclosure, tick)?, audit))
    });
    if let Err(error) = enclosure.close() {
        say!("warning: {error:#}; it stays confined until the next run cleans up");
    }
    let last = companion.map(Companion::finish).unwrap_or_default();
    let (status, audit) = match outcome {
        Ok(ended) => ended?,
        Err(error) => {
            say!("{error}");
            return Ok(error.exit_code().into());
        }
    };

    audit.send(requests.describe(last));
    if !audit.finish(None) {
        say!("warning: the log is incomplete");
    }
    let refused = [Verdict::DENY, Verdict::WOULD_DENY].map(|verdict| usize::from(verdict.0));
    let tallies = store.tallies()?;
    let denied: u64 = tallies.iter().flat_map(|(_, it)| refused.map(|at| it.verdicts[at])).sum();
    let denied = denied + requests.denied;
    if args.fail_on_deny && denied > 0 && status.success() {
        say!("failing for --fail-on-deny: the policy refused {denied} attempts");
        return Ok(ExitCode::FAILURE);
    }
    Ok(sandbox::exit_like(status))
}

/// Another `enforcer run`, in the same instance and with the same log.
fn sibling(args: &Args, places: &Places) -> Result<Command> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("enforcer").args(["run", "--state-dir"]).arg(path::absolute(&places.state_dir)?);
    command.arg("--cgroup-root").arg(places.root()?.top()?.path);
    match &args.log {
        Some(log) if log == Path::new("-") => command.arg("--log=-"),
        Some(log) => command.arg("--log").arg(path::absolute(log)?),
        None => command.stdout(Stdio::null()),
    };
    Ok(command)
}

fn supervise(
    mut child: Child,
    enclosure: &Enclosure,
    mut tick: impl FnMut(),
) -> Result<ExitStatus> {
    let mut refreshed = Instant::now();
    loop {
        let ended = child.wait(TICK)?;
        tick();
        if let Some(status) = ended {
            return Ok(status);
        }
        if refreshed.elapsed() > REFRESH {
            enclosure.enforce()?;
            refreshed = Instant::now();
        }
    }
}

/// A policy of one profile: the chosen one, with what the flags add.
fn policy(args: &Args, account: &Account) -> Result<Policy> {
    let (mut policy, mut profile) = match &args.policy {
        None => (Policy::default(), Profile::new("run")),
        Some(path) => {
            let trust = Trust::NotWritableBy { uid: account.uid, groups: account.groups.clone() };
            let policy = policy_file::load(path, trust)?.policy;
            let profile = match (&args.profile, &policy.profiles[..]) {
                (None, [only]) => only,
                (name, _) => policy.profile(name.as_deref().unwrap_or_default())?,
            };
            (policy.clone(), profile.clone())
        }
    };
    if let Some(service) = profile.services().next() {
        bail!(
            "cannot use the profile {}: it names the Service {service}\n\
             help: only the daemon follows a cluster; write the Service's address",
            profile.name
        );
    }
    let mut brokers = Vec::new();
    for text in &args.broker {
        brokers.extend(resolve(text)?);
    }
    // The proxy variables name the first broker, and a flag outranks the file.
    profile.brokers.splice(..0, brokers);
    profile.resolvers.extend(&args.resolver);
    profile.allow.extend(args.allow.iter().cloned());
    profile.allow_hosts.extend(args.allow_host.iter().cloned());
    if [&args.read, &args.write, &args.hide].iter().any(|paths| !paths.is_empty()) {
        let files = profile.files.get_or_insert_default();
        files.read.extend_from_slice(&args.read);
        files.write.extend_from_slice(&args.write);
        files.hide.extend_from_slice(&args.hide);
    }
    policy.internal_networks.extend(&args.internal_network);
    policy.nat64_prefixes.extend(&args.nat64_prefix);
    profile.own_loopback |= args.own_loopback;
    profile.workloads = Workloads::One;
    if args.audit {
        profile.mode = Mode::Audit;
    }
    for warning in policy.validate_profile(&profile)? {
        say!("warning: {warning}");
    }
    if profile.mode == Mode::Audit && !args.quiet {
        let but = if profile.allow_hosts.is_empty() { "" } else { ", except by the broker" };
        say!("AUDIT MODE: nothing is denied{but}");
    }
    policy.profiles = vec![profile];
    Ok(policy)
}

fn resolve(broker: &str) -> Result<Vec<SocketAddr>> {
    match policy::parse_broker(broker) {
        Err(BrokerError::Name { host, port }) => {
            let cannot = || format!("cannot resolve the broker {host}");
            let mut found: Vec<_> =
                (&*host, port).to_socket_addrs().with_context(cannot)?.collect();
            ensure!(!found.is_empty(), "{}: it has no address", cannot());
            // Most proxies that listen on one family listen on IPv4.
            found.sort_by_key(SocketAddr::is_ipv6);
            Ok(found)
        }
        address => Ok(vec![address?]),
    }
}
