//! Confines one command, and reports on it while it runs.
//!
//! An error means that nothing ran. Once the command has started, the exit status is the command's.

mod cleanup;
mod controller;
pub mod learn;
mod presets;
pub mod profile;
mod secrets;
mod session;
mod supervise;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use audit::controller::{Audit, Destination, ProcessTracker};
use audit::sink::{Format, LogAccess, OpenLog, Signer};
use enforcer_common::Verdict;
use enforcer_common::state::Totals;
use linux::cgroup::Root;
use linux::stderr;
use loader::{Size, StateDir, Store};
use sandbox::{Account, Launch, Log};
use tracing::{info, warn};

use self::controller::Controller;
use self::learn::Learner;
use self::profile::{Flags, Source};
use self::secrets::Unset;
use self::session::Session;
use crate::control::brokers::{self, Caller};
use crate::control::run_label::RunLabel;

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
    pub format: Format,
    pub budget: u32,
    /// `None` if records are to have no ancestry at all.
    pub ancestry_with_args: Option<bool>,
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
    let unset = Unset::new(&settings.flags.unset);
    let (source, policy) = Source::open(settings.flags, &account, &environment, settings.quiet)?;
    let learner =
        Learner::start(&source, &policy, settings.user.as_deref(), &settings.allow_sockets)?;
    let (mut sinks, log) = sinks(settings.log.as_deref(), settings.quiet)?;
    sinks.extend(learner.as_ref().map(Learner::sink).transpose()?);

    let state = StateDir::create(&settings.state_dir)?;
    Audit::spawn_ahead();
    if policy.profiles[0].has_broker() {
        brokers::spawn_ahead();
    }
    let (authorities, commands_authorities) = match policy.profiles[0].has_broker() {
        true => secrets::callers_authorities(&environment, &account)?,
        false => Default::default(),
    };
    let caller = Caller { environment: environment.clone(), account: account.clone(), authorities };
    // Only a log shows ancestry. Its programs load beside the others, and the thread ends before the fork.
    let with_args = settings.ancestry_with_args.filter(|_| settings.log.is_some());
    let (session, processes) = std::thread::scope(|scope| {
        let loading = with_args.and_then(|with_args| {
            let load = move || ProcessTracker::start(Size::Single, with_args);
            std::thread::Builder::new().spawn_scoped(scope, load).ok()
        });
        let session = Session::create(&state, &settings.root, policy, caller);
        (session, loading.and_then(|thread| thread.join().ok().flatten()))
    });
    let mut session = session?;
    session.track(processes.clone());
    RunLabel::write(&session.cgroup, &settings.command);
    let mut prepare = || {
        let (profile, mut export) = (session.profile().clone(), session.brokers().export()?);
        export.iter_mut().for_each(|export| export.authorities += &commands_authorities);
        let environment = secrets::withhold(
            environment.clone(),
            (&profile, session.brokers()),
            export.as_ref(),
            &unset,
        )?;
        let files = export.map(|export| export.files(sandbox::EXPORT_DIRECTORY)).transpose()?;
        anyhow::Ok((Arc::new(session.store()?), environment, files))
    };
    let (store, environment, export) = match prepare() {
        Ok(prepared) => prepared,
        Err(error) => {
            session.close();
            return Err(error);
        }
    };

    if !settings.quiet {
        secrets::warn_of_keys(&environment);
    }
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
        mask: profile.mask.clone(),
        allow_sockets: settings.allow_sockets,
        log: log.as_ref(),
        export: export.map(|files| sandbox::Export { files, bundle: authority::BUNDLE }),
    };
    let (format, signer) = (settings.format, Signer::for_run(cgroup.label()));
    let audit = audit::controller::Settings {
        sinks,
        format,
        signer,
        budget: settings.budget,
        metrics: None,
        processes,
    };
    let mut started = None;
    // Threads start only after the fork.
    let launched = launch.spawn(|| {
        stderr::start_writer()?;
        stderr::spare_full_screen(true);
        session.kill_on_panic()?;
        let audit = started.insert(Audit::start(&store, &settings.root, audit)?);
        session.brokers().relay_to(audit.outbox())?;
        Controller::start(source, &session, &store, audit)
    });
    let (mut child, mut controller) = match launched {
        Ok(launched) => launched,
        Err(error) => {
            session.close();
            info!("{error}");
            started.into_iter().for_each(supervise::end_unused_audit);
            return Ok(error.exit_code().into());
        }
    };

    let status = supervise::until_the_end(&mut child, &mut controller, &mut session);
    linux::panics::yield_to_panic();
    controller.finish();
    session.end_command();
    stderr::spare_full_screen(false);
    let refused_by_broker = supervise::finish_broker(session.brokers(), &mut child);
    session.close();
    if !started.is_some_and(|audit| supervise::finish_audit(audit, &mut child)) {
        warn!("the log is incomplete");
    }
    log.inspect(Log::warn_if_moved);
    learner.into_iter().for_each(Learner::finish);
    if settings.fail_on_deny && status.success() {
        match denials(&store, cgroup.id, &profile.name).map(|denied| denied + refused_by_broker) {
            Ok(0) => return Ok(ExitCode::SUCCESS),
            Ok(1) => info!("failing for --fail-on-deny: the policy refused 1 attempt"),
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
