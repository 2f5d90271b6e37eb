//! One confined command: its cgroup and pins, from creation to clean-up.
//!
//! Each run has its own maps and programs, so it needs no daemon and disturbs none. Its links are
//! pinned before the command starts, and unpinned only after every process of it is dead.

use std::time::SystemTime;

use anyhow::{Context, Result};
use policy::Policy;

use crate::cgroup::{Cgroup, Root};
use crate::host;
use crate::kernel::{self, Compiled, Desired, Lock, Selected, Size, StateDir, Store, Writer};
use crate::text::say;

pub struct Enclosure {
    pub cgroup: Cgroup,
    state: StateDir,
    dir: StateDir,
    root: Root,
    policy: Compiled,
    _owner: Lock,
}

impl Enclosure {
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
        let enclosure = Self { cgroup, state, dir, root, policy, _owner: owner };
        match enclosure.enforce() {
            Ok(()) => Ok(enclosure),
            Err(error) => {
                let _ = enclosure.cgroup.destroy().and_then(|()| enclosure.dir.remove());
                Err(error)
            }
        }
    }

    /// Puts the policy in force, with the host's addresses as they are now.
    pub fn enforce(&self) -> Result<()> {
        let writer = Writer::open(&self.dir, Size::Single)?;
        let selected = [Selected { cgroup: self.cgroup.clone(), profile: 0 }];
        let desired =
            Desired { policy: &self.policy, selected: &selected, host: &host::addresses()? };
        let plan = kernel::plan(&writer.observe(&self.root)?, &desired);
        match writer.apply(&plan, &self.policy)?.pop() {
            Some(uncovered) => {
                Err(uncovered.cause.context("cannot attach to the command's cgroup"))
            }
            None => Ok(()),
        }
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
    let writer = Writer::open(dir, Size::Single)?;
    writer.leave_backstop(cgroup).context("cannot leave the backstop on the run's cgroup")?;
    cgroup.destroy()
}

/// Ends the runs whose supervisors were killed. What cannot be ended stays confined.
fn clean_up_after_others(state: &StateDir, root: &Root) {
    let clean_up = |dir: &StateDir| -> Result<()> {
        let Some(_owner) = dir.try_own()? else {
            return Ok(());
        };
        let name = cgroup_name(dir);
        let is_its = |cgroup: &Cgroup| cgroup.name.ends_with(&name);
        match root.top()?.subtree()?.into_iter().find(is_its) {
            Some(cgroup) => end(dir, &cgroup).and_then(|()| dir.remove()),
            // It may be alive under another cgroup root.
            None if dir.has_attached_links()? => Ok(()),
            None => dir.remove(),
        }
    };
    for dir in state.runs().unwrap_or_default() {
        if let Err(error) = clean_up(&dir) {
            say!("warning: cannot clean up after an earlier run: {error:#}");
        }
    }
}
