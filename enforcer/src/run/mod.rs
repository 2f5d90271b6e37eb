//! Confines one command, and reports on it while it runs.
//!
//! An error means that nothing ran. Once the command has started, the exit status is the command's.

mod cleanup;
mod controller;
pub mod profile;
mod session;
mod supervise;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use audit::controller::{Audit, Destination};
use audit::sink::{LogAccess, OpenLog};
use enforcer_common::Verdict;
use enforcer_common::state::Totals;
use linux::cgroup::Root;
use linux::stderr;
use loader::{StateDir, Store};
use sandbox::{Account, Launch, Log};
use tracing::{info, warn};

use self::controller::Controller;
use self::profile::{Flags, Source};
use self::session::Session;

/// The status when `run` itself fails, as with `docker run`. It always means that nothing ran.
pub const FAILED: u8 = 125;

pub struct Settings {
    pub root: Root,
    pub state_dir: PathBuf,
    pub flags: Flags,
    pub user: Option<String>,
    /// After sudo, the process whose environment the command gets.
    pub caller_env: Option<u32>,
    pub allow_sockets: Vec<PathBuf>,
    pub log: Option<PathBuf>,
    pub budget: u32,
    pub quiet: bool,
    pub fail_on_deny: bool,
    pub command: Vec<OsString>,
}

pub fn run(settings: Settings) -> Result<ExitCode> {
    if !nix::unistd::geteuid().is_root() {
        return Err(sandbox::elevate());
    }
    let account = Account::choose(settings.user.as_deref())?;
    let environment = sandbox::caller_environment(settings.caller_env)?;
    let (source, policy) = Source::open(settings.flags, &account, &environment, settings.quiet)?;
    let (sinks, log) = sinks(settings.log.as_deref(), settings.quiet)?;

    let state = StateDir::create(&settings.state_dir)?;
    let mut session = Session::create(&state, &settings.root, policy)?;
    let store = match session.store() {
        Ok(store) => Arc::new(store),
        Err(error) => {
            session.close();
            return Err(error);
        }
    };

    let (cgroup, profile) = (session.cgroup.clone(), session.profile().clone());
    let own_broker =
        session.brokers().port().map(|port| (std::net::Ipv4Addr::LOCALHOST, port).into());
    let launch = Launch {
        command: settings.command,
        account,
        environment,
        broker: own_broker
            .or(profile.brokers.first().copied())
            .map(|address| format!("http://{address}")),
        own_loopback: profile.own_loopback,
        cgroup: &cgroup,
        files: profile.files.clone(),
        allow_sockets: settings.allow_sockets,
        log: log.as_ref(),
    };
    let audit = audit::controller::Settings { sinks, budget: settings.budget, metrics: None };
    // Threads start only after the fork.
    let launched = launch.spawn(|| {
        stderr::start_writer()?;
        session.kill_on_panic()?;
        let audit = Audit::start(&store, &settings.root, audit)?;
        session.brokers().relay_to(audit.outbox())?;
        Ok((Controller::start(source, &session, &store, audit.outbox())?, audit))
    });
    let (mut child, (mut controller, audit)) = match launched {
        Ok(launched) => launched,
        Err(error) => {
            session.close();
            info!("{error}");
            return Ok(error.exit_code().into());
        }
    };

    let status = supervise::until_the_end(&mut child, &mut controller, &mut session);
    linux::panics::yield_to_panic();
    drop(controller);
    session.end_command();
    let refused_by_broker = supervise::finish_broker(session.brokers(), &mut child);
    session.close();
    if !supervise::finish_audit(audit, &mut child) {
        warn!("the log is incomplete");
    }
    log.inspect(Log::warn_if_moved);
    if settings.fail_on_deny && status.success() {
        match denials(&store, cgroup.id, &profile.name).map(|denied| denied + refused_by_broker) {
            Ok(0) => return Ok(ExitCode::SUCCESS),
            Ok(denied) => info!("failing for --fail-on-deny: the policy refused {denied} attempts"),
            Err(error) => info!("failing for --fail-on-deny: cannot count the denials: {error:#}"),
        }
        return Ok(ExitCode::FAILURE);
    }
    Ok(sandbox::exit_like(status))
}

/// The sinks, and the log as the sandbox must know it in order to protect it.
fn sinks(path: Option<&Path>, quiet: bool) -> Result<(Vec<Destination>, Option<Log>)> {
    let (mut sinks, mut log) = (Vec::new(), None);
    if let Some(path) = path {
        let opened = OpenLog::shared(path, sandbox::sudo_caller())?;
        log = (path != Path::new("-")).then(|| Log::new(path, opened.file())).transpose()?;
        sinks.push(Destination::Log(opened));
    }
    sinks.extend((!quiet).then_some(Destination::Terminal));
    Ok((sinks, log))
}

/// How many attempts of one anchor's workload the kernel denied, or would have, less route checks.
fn denials(store: &Store, anchor: u64, profile: &str) -> Result<u64> {
    let refused = [Verdict::DENY, Verdict::WOULD_DENY].map(|verdict| usize::from(verdict.0));
    let all = store.counters().workloads()?;
    let its_own = all.iter().filter(|(_, counters)| counters.anchor == anchor);
    let denied: u64 =
        its_own.flat_map(|(_, counters)| refused.map(|verdict| counters.verdicts[verdict])).sum();
    let totals = store.counters().of_profile(profile)?;
    Ok(denied.saturating_sub(totals.map_or(0, |totals| totals.0[Totals::ROUTE_CHECKS])))
}
