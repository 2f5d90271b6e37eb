//! One run's cgroups and pins, from creation to clean-up, and the policy that covers them.
//!
//! Each run has its own maps and programs, so it needs no daemon and disturbs none. Its links are
//! pinned before the command starts, and unpinned only after every process of it is dead.

use std::net::{IpAddr, SocketAddr};
use std::sync::mpsc::{self, Sender};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use linux::cgroup::{Cgroup, Root};
use linux::panics;
use loader::{Compiled, Covered, Lock, Selected, Size, StateDir, Store};
use policy::{Policy, Profile};
use tracing::warn;

use super::broker_process::{BrokerProcess, Networks, Rules};
use super::cleanup;
use crate::control::discovery::Selection;
use crate::control::reconciler::{Depth, Reconciler, Round};
use crate::control::revoke::Revoked;
use crate::control::socket::Server;
use crate::control::workloads::Workload;

pub struct Session {
    pub cgroup: Cgroup,
    pub broker_cgroup: Option<Cgroup>,
    /// As they were before the command started.
    pub first_workloads: Vec<Workload>,
    state: StateDir,
    dir: StateDir,
    root: Root,
    reconciler: Reconciler,
    /// It has one profile, which does not name the bundled broker.
    policy: Policy,
    compiled: Compiled,
    broker: Option<Bundled>,
    /// Set once an attempt to end the command has been made.
    command_ended: Option<Result<()>>,
    _owner: Lock,
}

/// What the session knows of its bundled broker.
struct Bundled {
    /// As they were at the start.
    rules: Rules,
    /// The host's, as the broker found them at its start.
    resolvers: Vec<IpAddr>,
    /// Once it listens: its address, and the way to tell it of a reload.
    running: Option<(SocketAddr, Sender<Networks>)>,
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
    /// Makes an empty, covered cgroup for the command, and one for the broker if it needs one.
    pub fn create(state: &StateDir, root: &Root, policy: Policy) -> Result<Self> {
        let rules = Rules::of(&policy).context("cannot start the broker")?;
        let broker =
            rules.map(|rules| Bundled { rules, resolvers: linux::resolvers(), running: None });
        let compiled = compile(&policy, broker.as_ref())?;
        let started = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH)?;
        let dir = state.run(&format!("{}-{:x}", std::process::id(), started.subsec_nanos()));
        let owner = {
            let _sweeping = state.lock("runs")?;
            cleanup::after_others(state, root);
            dir.try_own()?.context("another run has the same id")?
        };
        let [name, broker_name] = cleanup::cgroup_names(&dir);
        // Under the caller's own cgroup, its limits and any outer enforcement still apply.
        let create = |name: &str| {
            root.of_process(std::process::id())?.map_or_else(|| root.top(), Ok)?.create_child(name)
        };
        let mut session = Self {
            cgroup: create(&name).inspect_err(|_| drop(dir.remove()))?,
            broker_cgroup: None,
            first_workloads: Vec::new(),
            reconciler: Reconciler::new(&dir, root, Size::Single),
            state: state.clone(),
            root: root.clone(),
            broker,
            command_ended: None,
            _owner: owner,
            dir,
            policy,
            compiled,
        };
        let mut cover = || {
            session.broker_cgroup =
                session.broker.as_ref().map(|_| create(&broker_name)).transpose()?;
            session.first_workloads = session.enforce(None)?.workloads;
            anyhow::Ok(())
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

    /// Starts the bundled broker, if the profile needs it, and lets the command reach it.
    pub fn start_broker(&mut self) -> Result<Option<BrokerProcess>> {
        let (Some(bundled), Some(cgroup)) = (&mut self.broker, &self.broker_cgroup) else {
            return Ok(None);
        };
        let (sender, updates) = mpsc::channel();
        let broker = BrokerProcess::start(bundled.rules.clone(), cgroup, updates)
            .context("cannot start the broker")?;
        bundled.running = Some((broker.address, sender));
        self.replace_policy(self.policy.clone()).map(|_| Some(broker))
    }

    /// Opens the run's control socket. It starts a thread.
    pub fn listen(&self) -> Option<Server> {
        Server::start(&self.dir, &self.state, &self.root)
    }

    /// Puts another policy in force, unless it changes what was fixed when the command started.
    pub fn replace_policy(&mut self, policy: Policy) -> Result<Round> {
        let help = "help: start the command again, or undo that change";
        ensure!(
            policy.profiles[0].files == self.profile().files,
            "`files` cannot change while the command runs\n{help}"
        );
        ensure!(
            policy.profiles[0].allow_hosts == self.profile().allow_hosts,
            "`allow_hosts` cannot change while the command runs\n{help}"
        );
        let rules = Rules::of(&policy)?;
        let compiled = compile(&policy, self.broker.as_ref())?;
        // It may have failed after the switch, and a policy that is refused must not stay in force.
        let round = self.enforce(Some(&compiled)).inspect_err(|_| drop(self.enforce(None)))?;
        (self.policy, self.compiled) = (policy, compiled);
        let running = self.broker.as_ref().and_then(|bundled| bundled.running.as_ref());
        if let Some(((_, updates), rules)) = running.zip(rules) {
            // A broker that has ended needs none.
            let _ = updates.send(rules.networks);
        }
        Ok(round)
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

    /// In the order of their profiles.
    fn cgroups(&self) -> impl Iterator<Item = &Cgroup> {
        [&self.cgroup].into_iter().chain(&self.broker_cgroup)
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
        let selected = self.cgroups().cloned().enumerate();
        let selected = selected.map(|(profile, cgroup)| Selected { cgroup, profile }).collect();
        let desired =
            (new.unwrap_or(&self.compiled), Selection { selected, ..Selection::default() });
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
        let broker_ended =
            self.broker_cgroup.iter().try_for_each(|cgroup| cleanup::end(&self.dir, cgroup));
        let closed = self.command_ended.take().unwrap_or(Ok(())).and(broker_ended).and_then(|()| {
            let _sweeping = self.state.lock("runs")?;
            self.dir.remove()
        });
        if let Err(error) = closed {
            warn!("{error:#}; it stays confined until the next run cleans up");
        }
    }
}

/// The command's profile, and then the broker's if there is one.
fn compile(policy: &Policy, broker: Option<&Bundled>) -> Result<Compiled> {
    let Some((bundled, rules)) = broker.zip(Rules::of(policy)?) else {
        return Compiled::new(policy);
    };
    let mut command = policy.clone();
    command.profiles[0].brokers.splice(..0, bundled.running.as_ref().map(|(address, _)| *address));
    let confinement =
        rules.confinement(policy, &bundled.resolvers).context("cannot start the broker")?;
    Compiled::of_all(&[&command, &confinement])
}
