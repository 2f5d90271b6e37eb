//! One confined command: its cgroup and pins, from creation to clean-up.
//!
//! Each run has its own maps and programs, so it needs no daemon and disturbs none. Its links are
//! pinned before the command starts, and unpinned only after every process of it is dead.

use std::fs::File;
use std::io::{self, Write};
use std::time::SystemTime;

use anyhow::{Context, Result};
use policy::Policy;

use linux::cgroup::{Cgroup, Root};
use linux::descriptor::path_through;
use linux::host;
use linux::panics;
use loader::{Compiled, Desired, Lock, Selected, Size, StateDir, Store, Writer};
use tracing::warn;

pub struct Session {
    pub cgroup: Cgroup,
    state: StateDir,
    dir: StateDir,
    root: Root,
    policy: Compiled,
    _owner: Lock,
}

pub enum RefreshError {
    /// What was pinned earlier still holds.
    Stale(anyhow::Error),
    /// The command's cgroup has lost links, and they cannot be restored.
    Uncovered(anyhow::Error),
}

impl Session {
    /// Makes an empty cgroup, covered by the policy's first profile.
    pub fn create(state: &StateDir, root: &Root, policy: &Policy) -> Result<Self> {
        let policy = Compiled::new(policy)?;
        let started = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH)?;
        let id = format!("{}-{:x}", std::process::id(), started.subsec_nanos());
        let dir = state.run(&id);
        let owner = {
            let _sweeping = state.lock("runs")?;
            clean_up_after_others(state, root);
            dir.try_own()?.context("another run has the same id")?
        };
        // Under the caller's own cgroup, its limits and any outer enforcement still apply.
        let cgroup = (|| {
            let parent = root.of_process(std::process::id())?.map_or_else(|| root.top(), Ok)?;
            parent.create_child(&cgroup_name(&dir))
        })()
        .inspect_err(|_| drop(dir.remove()))?;
        let (state, root) = (state.clone(), root.clone());
        let session = Self { cgroup, state, dir, root, policy, _owner: owner };
        match session.enforce().and_then(|uncovered| uncovered.map_or(Ok(()), Err)) {
            Ok(()) => Ok(session),
            Err(error) => {
                let _ = session.cgroup.destroy().and_then(|()| session.dir.remove());
                Err(error)
            }
        }
    }

    /// Puts the policy in force again, with the host's addresses as they are now.
    pub fn refresh(&self) -> Result<(), RefreshError> {
        match self.enforce() {
            Ok(None) => Ok(()),
            Ok(Some(error)) => Err(RefreshError::Uncovered(error)),
            Err(error) if self.has_lost_links() => Err(RefreshError::Uncovered(error)),
            Err(error) => Err(RefreshError::Stale(error)),
        }
    }

    /// False if that cannot be told just now: links are pinned, and go only if root removes them.
    fn has_lost_links(&self) -> bool {
        match Store::open(&self.dir) {
            Ok(Some(store)) => store.observe(&self.root).is_ok_and(|observed| {
                observed.anchors.get(&self.cgroup.id).is_none_or(|covered| !covered.is_whole())
            }),
            Ok(None) => true,
            Err(_) => false,
        }
    }

    /// Makes a panic of this process end the command too.
    pub fn kill_on_panic(&self) -> Result<()> {
        let switch = kill_switch(&self.cgroup);
        switch.map(panics::also_kill).context("cannot open the cgroup.kill of the run")
    }

    /// Returns why the cgroup is not covered, if it is not.
    fn enforce(&self) -> Result<Option<anyhow::Error>> {
        let writer = Writer::open(&self.dir, Size::Single)?;
        let selected = [Selected { cgroup: self.cgroup.clone(), profile: 0 }];
        let desired =
            Desired { policy: &self.policy, selected: &selected, host: &host::addresses()? };
        let plan = loader::plan(&writer.observe(&self.root)?, &desired);
        let uncovered = writer.apply(&plan, &self.policy)?.pop();
        Ok(uncovered
            .map(|uncovered| uncovered.cause.context("cannot attach to the command's cgroup")))
    }

    pub fn store(&self) -> Result<Store> {
        Store::open(&self.dir)?.context("the run's pins have been removed")
    }

    /// Kills whatever is left, and removes the cgroup and the pins. An open [`Store`] stays readable.
    pub fn close(self) -> Result<()> {
        end(&self.dir, &self.cgroup)?;
        let _sweeping = self.state.lock("runs")?;
        self.dir.remove()
    }
}

fn cgroup_name(dir: &StateDir) -> String {
    format!("enforcer-run-{}", dir.path().file_name().unwrap_or_default().to_string_lossy())
}

fn end(dir: &StateDir, cgroup: &Cgroup) -> Result<()> {
    let leave_backstop = || anyhow::Ok(Writer::open(dir, Size::Single)?.leave_backstop(cgroup)?);
    if let Err(error) = leave_backstop() {
        // The cgroup and its pins have to stay, but its processes do not.
        let killed = kill_switch(cgroup).and_then(|mut switch| switch.write_all(b"1"));
        killed.context("cannot kill the command")?;
        return Err(error.context("cannot leave the backstop on the run's cgroup"));
    }
    cgroup.destroy()
}

fn kill_switch(cgroup: &Cgroup) -> io::Result<File> {
    let directory = cgroup.open()?;
    File::options().write(true).open(path_through(&directory).join("cgroup.kill"))
}

/// Ends the runs whose supervisors were killed. What cannot be ended stays confined.
fn clean_up_after_others(state: &StateDir, root: &Root) {
    let clean_up = |dir: &StateDir| -> Result<()> {
        let Some(_owner) = dir.try_own()? else {
            return Ok(());
        };
        let name = cgroup_name(dir);
        let is_its = |cgroup: &Cgroup| cgroup.name.ends_with(&name);
        match root.top()?.walk().found.into_iter().find(is_its) {
            Some(cgroup) => end(dir, &cgroup).and_then(|()| dir.remove()),
            // It may be alive under another cgroup root.
            None if dir.has_attached_links()? => Ok(()),
            None => dir.remove(),
        }
    };
    for dir in state.runs().unwrap_or_default() {
        if let Err(error) = clean_up(&dir) {
            warn!("cannot clean up after an earlier run: {error:#}");
        }
    }
}
