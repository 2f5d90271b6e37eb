//! Ends a run's cgroups without opening them for an instant, whether it is this run or a dead one.

use std::fs::File;
use std::io::{self, Write};

use anyhow::{Context, Result};
use linux::cgroup::{Cgroup, Root};
use linux::descriptor::path_through;
use loader::{ProgramSet, Size, StateDir, Writer};
use tracing::warn;

use crate::control::socket;

/// The names of the command's cgroup and of the broker's.
pub fn cgroup_names(dir: &StateDir) -> [String; 2] {
    let id = dir.path().file_name().unwrap_or_default().to_string_lossy();
    [format!("enforcer-run-{id}"), format!("enforcer-run-{id}-broker")]
}

/// Kills a cgroup's processes, and removes it.
pub fn end(dir: &StateDir, cgroup: &Cgroup) -> Result<()> {
    let writer = Writer::open_for(dir, Size::Single, ProgramSet::Basic);
    if let Err(error) = writer.and_then(|writer| Ok(writer.leave_backstop(cgroup)?)) {
        // The cgroup and its pins have to stay, but its processes do not.
        let killed = kill_switch(cgroup).and_then(|mut switch| switch.write_all(b"1"));
        killed.context("cannot kill the command")?;
        return Err(error.context("cannot leave the backstop on the run's cgroup"));
    }
    cgroup.destroy()
}

pub fn kill_switch(cgroup: &Cgroup) -> io::Result<File> {
    let directory = cgroup.open()?;
    File::options().write(true).open(path_through(&directory).join("cgroup.kill"))
}

/// Ends the runs whose supervisors were killed. What cannot be ended stays confined.
pub fn after_others(state: &StateDir, root: &Root) {
    let clean_up = |dir: &StateDir| -> Result<()> {
        let Some(_owner) = dir.try_own()? else {
            return Ok(());
        };
        socket::remove(dir);
        let (names, mut found) = (cgroup_names(dir), root.top()?.walk().found);
        found.retain(|cgroup| names.iter().any(|name| cgroup.name.ends_with(name)));
        // It may be alive under another cgroup root.
        if found.is_empty() && dir.has_attached_links()? {
            return Ok(());
        }
        found.iter().try_for_each(|cgroup| end(dir, cgroup))?;
        dir.remove()
    };
    for dir in state.runs().unwrap_or_default() {
        if let Err(error) = clean_up(&dir) {
            warn!("cannot clean up after an earlier run: {error:#}");
        }
    }
}
