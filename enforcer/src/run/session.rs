//! One run's cgroups and pins, from creation to clean-up, and the policy that covers them.
//!
//! Each run has its own maps and programs, so it needs no daemon and disturbs none. Its links are
//! pinned before the command starts, and unpinned only after every process of it is dead.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use audit::activity::ActivityReader;
use audit::controller::ProcessTracker;
use linux::cgroup::{Cgroup, Root};
use linux::panics;
use loader::{Compiled, Covered, Lock, Selected, Size, StateDir, Store};
use policy::{Expiry, HostPolicy, Policy, Profile};
use tracing::warn;

use super::cleanup;
use crate::control::brokers::{Brokers, Caller, Home};
use crate::control::discovery::Selection;
use crate::control::reconciler::{Depth, Reconciler, Round};
use crate::control::revoke::Revoked;
use crate::control::socket::Server;
use crate::control::workloads::Workload;

pub struct Session {
    pub cgroup: Cgroup,
    /// As they were before the command started.
    pub first_workloads: Vec<Workload>,
    state: StateDir,
    dir: StateDir,
    root: Root,
    reconciler: Reconciler,
    /// It has one profile.
    policy: Policy,
    compiled: Compiled,
    /// Set once an attempt to end the command has been made.
    command_ended: Option<Result<()>>,
    _owner: Lock,
}

pub enum RefreshError {
    /// What was pinned earlier still holds.
    Stale(anyhow::Error),
    /// A cgroup of the run has lost links, and they cannot be restored.
    Uncovered(anyhow::Error),
}

#[derive(Debug, thiserror::Error)]
#[error("cannot attach to the command's cgroup")]
struct NotAttached;

impl Session {
    /// Makes an empty, covered cgroup for the command, and starts its broker if it needs one.
    pub fn create(state: &StateDir, root: &Root, policy: Policy, caller: Caller) -> Result<Self> {
        let compiled = Compiled::new(&policy)?;
        let started = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH)?;
        let dir = state.run(&format!("{}-{:x}", std::process::id(), started.subsec_nanos()));
        let owner = {
            let _sweeping = state.lock("runs")?;
            cleanup::after_others(state, root);
            dir.try_own()?.context("another run has the same id")?
        };
        let [name, broker_name] = cleanup::cgroup_names(&dir);
        // Under the caller's own cgroup, its limits and any outer enforcement still apply.
        let create = || {
            let parent = root.of_process(std::process::id())?.map_or_else(|| root.top(), Ok)?;
            anyhow::Ok((parent.create_child(&name)?, Home::Run { parent, name: broker_name }))
        };
        let (cgroup, home) = create().inspect_err(|_| drop(dir.remove()))?;
        let mut session = Self {
            first_workloads: Vec::new(),
            reconciler: Reconciler::new(&dir, root, Size::Single, home),
            state: state.clone(),
            root: root.clone(),
            command_ended: None,
            _owner: owner,
            cgroup,
            dir,
            policy,
            compiled,
        };
        session.brokers().caller = Some(caller.into());
        let mut cover = || {
            let Round { workloads, brokers, late_failure, .. } = session.enforce(None)?;
            session.first_workloads = workloads;
            ensure!(brokers.faults.is_empty(), "{}", brokers.faults.join("\n"));
            let lacks_broker = session.profile().has_broker() && brokers.running.is_empty();
            late_failure.filter(|_| lacks_broker).map_or(Ok(()), Err)
        };
        match cover() {
            Ok(()) => Ok(session),
            Err(error) => {
                let _ = session
                    .cgroups()
                    .try_for_each(Cgroup::destroy)
                    .and_then(|()| session.dir.remove());
                Err(error)
            }
        }
    }

    pub fn profile(&self) -> &Profile {
        &self.policy.profiles[0]
    }

    pub fn brokers(&mut self) -> &mut Brokers {
        &mut self.reconciler.brokers
    }

    /// Call it before the command joins its cgroup.
    pub fn track(&mut self, processes: Option<Arc<ProcessTracker>>) {
        self.reconciler.processes = processes;
        self.reconciler.update_tracker(self.cgroups().map(|cgroup| cgroup.id).collect());
    }

    /// Opens the run's control socket. It starts a thread.
    pub fn listen(&self, activity: ActivityReader) -> Option<Server> {
        Server::start(&self.dir, &self.state, &self.root, activity)
    }

    /// Puts another policy in force, unless it changes what was fixed when the command started.
    pub fn replace_policy(&mut self, policy: Policy) -> Result<Round> {
        let help = "help: start the command again, or undo that change";
        ensure!(
            policy.profiles[0].files == self.profile().files,
            "`files` cannot change while the command runs\n{help}"
        );
        ensure!(
            BTreeSet::from_iter(&policy.profiles[0].mask)
                == BTreeSet::from_iter(&self.profile().mask),
            "`mask` cannot change while the command runs\n{help}"
        );
        let compiled = Compiled::new(&policy)?;
        let needs = |policy: &Policy| {
            let hosts = HostPolicy::of(policy, &policy.profiles[0]).unwrap_or_default();
            let inspected = hosts.inspected_hosts().map(ToString::to_string);
            BTreeSet::from_iter(inspected.chain(hosts.secrets.keys().cloned()))
        };
        // Such a change may narrow the policy, so it is not refused.
        if let Some(new) = needs(&policy).difference(&needs(&self.policy)).next() {
            warn!(
                "the command may have no certificate or placeholder for {new}, since it got those when it started\n\
                 help: start the command again"
            );
        }
        // It may have failed after the switch, and a policy that is refused must not stay in force.
        let round = self.enforce(Some(&compiled)).inspect_err(|_| drop(self.enforce(None)))?;
        (self.policy, self.compiled) = (policy, compiled);
        Ok(round)
    }

    /// The policy in force. With its amendments changed, it can take its own place.
    pub fn policy(&self) -> Policy {
        self.policy.clone()
    }

    pub fn expiries(&mut self) -> &mut Vec<Expiry> {
        &mut self.compiled.expiries
    }

    /// Puts the policy in force again, with the host's addresses as they are now.
    pub fn refresh(&mut self) -> Result<Round, RefreshError> {
        self.enforce(None).map_err(|error| {
            match error.is::<NotAttached>() || self.has_lost_links() {
                true => RefreshError::Uncovered(error),
                false => RefreshError::Stale(error),
            }
        })
    }

    pub fn take_revoked(&mut self) -> Vec<Revoked> {
        self.reconciler.take_revoked()
    }

    /// The command's, and then its broker's.
    fn cgroups(&self) -> impl Iterator<Item = &Cgroup> {
        [&self.cgroup].into_iter().chain(self.reconciler.brokers.cgroups())
    }

    /// False if that cannot be told just now: links are pinned, and go only if root removes them.
    fn has_lost_links(&self) -> bool {
        match Store::open(&self.dir) {
            Ok(Some(store)) => store.observe(&self.root).is_ok_and(|observed| {
                let is_whole = |cgroup: &Cgroup| {
                    observed.anchors.get(&cgroup.id).is_some_and(Covered::is_whole)
                };
                !self.cgroups().all(is_whole)
            }),
            Ok(None) => true,
            Err(_) => false,
        }
    }

    /// Makes a panic of this process end the command too.
    pub fn kill_on_panic(&self) -> Result<()> {
        let switch = cleanup::kill_switch(&self.cgroup);
        switch.map(panics::also_kill).context("cannot open the cgroup.kill of the run")
    }

    /// One round, with a new policy or else the present one. It fails if a cgroup is not covered.
    fn enforce(&mut self, new: Option<&Compiled>) -> Result<Round> {
        let selected = vec![Selected { cgroup: self.cgroup.clone(), profile: 0 }];
        let policy = new.unwrap_or(&self.compiled);
        self.reconciler.program_set = policy.program_set();
        let desired = (policy, Selection { selected, ..Selection::default() });
        let mut round = self.reconciler.round(Depth::Thorough, |_, _| Ok(desired))?;
        round
            .uncovered
            .pop()
            .map_or(Ok(round), |uncovered| Err(uncovered.cause.context(NotAttached)))
    }

    pub fn store(&self) -> Result<Store> {
        Store::open(&self.dir)?.context("the run's pins have been removed")
    }

    /// Kills whatever is left of the command, and removes its cgroup.
    pub fn end_command(&mut self) {
        self.command_ended.get_or_insert_with(|| cleanup::end(&self.dir, &self.cgroup));
    }

    /// Also ends the broker, and removes the pins. An open [`Store`] stays readable.
    pub fn close(mut self) {
        self.end_command();
        let broker_ended = self
            .reconciler
            .brokers
            .cgroups()
            .try_for_each(|cgroup| cleanup::end(&self.dir, cgroup));
        let closed = self.command_ended.take().unwrap_or(Ok(())).and(broker_ended).and_then(|()| {
            let _sweeping = self.state.lock("runs")?;
            self.dir.remove()
        });
        if let Err(error) = closed {
            warn!("{error:#}; it stays confined until the next run cleans up");
        }
    }
}
