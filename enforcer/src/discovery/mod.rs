//! Finds the cgroups that a policy selects. Each result is a whole snapshot.

pub mod pods;

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use enforcer_common::state::Binding;
use policy::CgroupPattern;

use crate::cgroup::{self, Cgroup, Root};
use crate::kernel::{PolicyNote, Selected};
use crate::text::printable;

#[derive(Default)]
pub struct Selection {
    pub selected: Vec<Selected>,
    pub warnings: Vec<String>,
}

impl Selection {
    /// Adds what another source selects, where this one does not.
    pub fn extend(&mut self, mut other: Self) {
        other.selected.retain(|new| self.selected.iter().all(|it| it.cgroup.id != new.cgroup.id));
        self.selected.extend(other.selected);
        self.warnings.extend(other.warnings);
    }
}

/// `watch` is given each cgroup whose children matter, before they are read, so that a watcher
/// misses none that is made meanwhile.
pub fn select(
    root: &Root,
    policy: &PolicyNote,
    mut watch: impl FnMut(&Cgroup),
) -> Result<Selection> {
    let top = root.top().context("cannot read the cgroup root")?;
    let mut selection = Selection::default();
    let mut taken = HashMap::<u64, usize>::new();
    for (index, profile) in policy.profiles.iter().enumerate() {
        for pattern in &profile.cgroups {
            let found = expand(root, &top, &pattern.parse()?, &mut watch);
            for cgroup in found.with_context(|| format!("cannot look for the cgroups {pattern}"))? {
                if let Some(&first) = taken.get(&cgroup.id) {
                    if first != index {
                        selection.warnings.push(format!(
                            "the profiles {0} and {1} both select {2}, which takes {0}",
                            policy.profiles[first].name,
                            profile.name,
                            printable(&cgroup.label())
                        ));
                    }
                    continue;
                }
                taken.insert(cgroup.id, index);
                if profile.binding().has(Binding::CHILDREN) {
                    watch(&cgroup);
                }
                selection.selected.push(Selected { cgroup, profile: index });
            }
        }
    }
    Ok(selection)
}

fn expand(
    root: &Root,
    top: &Cgroup,
    pattern: &CgroupPattern,
    watch: &mut impl FnMut(&Cgroup),
) -> std::io::Result<Vec<Cgroup>> {
    let mut level = vec![top.clone()];
    for component in pattern.components() {
        let mut next = Vec::new();
        for parent in &level {
            watch(parent);
            if !component.is_literal() {
                let matches = |child: &Cgroup| {
                    component.matches(&child.name.file_name().unwrap_or_default().to_string_lossy())
                };
                next.extend(parent.children()?.into_iter().filter(matches));
                continue;
            }
            match root.get(&parent.name.join(component.as_str())) {
                Ok(child) => next.push(child),
                Err(error) if cgroup::is_gone(&error) => {}
                Err(error) => return Err(error),
            }
        }
        level = next;
    }
    level.sort();
    Ok(level)
}

/// Refuses a policy that would cut off the host's init, or the process that could undo it.
pub fn refuse_to_cover_the_host(root: &Root, policy: &PolicyNote) -> Result<()> {
    for (pid, who) in [(1, "PID 1"), (std::process::id(), "enforcer itself")] {
        // PID 1 may be hidden from us.
        let Some(cgroup) = root.of_process(pid).ok().flatten() else {
            continue;
        };
        for profile in &policy.profiles {
            for pattern in &profile.cgroups {
                if covers(&pattern.parse()?, &cgroup.name) {
                    bail!(
                        "cannot use the profile {}: {pattern} covers {who}, in {}\n\
                         help: select a cgroup that holds only agents, such as /agents.slice",
                        profile.name,
                        printable(&cgroup.label())
                    );
                }
            }
        }
    }
    Ok(())
}

fn covers(pattern: &CgroupPattern, cgroup: &Path) -> bool {
    let mut names = cgroup.iter().skip(1);
    let mut wanted = pattern.components().iter();
    wanted.all(|it| names.next().is_some_and(|name| it.matches(&name.to_string_lossy())))
}
