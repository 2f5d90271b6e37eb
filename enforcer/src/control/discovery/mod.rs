//! Finds the cgroups that a policy selects. Each result is a whole snapshot.

pub mod pods;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, bail};
use enforcer_common::state::Binding;
use policy::CgroupPattern;

use linux::cgroup::{self, Cgroup, Root, Walk};
use linux::text::printable;
use loader::{PolicyMetadata, Selected};

#[derive(Default)]
pub struct Selection {
    pub selected: Vec<Selected>,
    pub warnings: Vec<String>,
    /// Why some matches may be missing. The rest are selected all the same.
    pub faults: Vec<String>,
    pub unmatched: Vec<Unmatched>,
}

/// A pattern that matches no cgroup now, which may be a misspelling.
#[derive(Clone, Debug, Eq, PartialEq, serde::Serialize)]
pub struct Unmatched {
    pub profile: String,
    pub pattern: String,
}

impl std::fmt::Display for Unmatched {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} of the profile {} matches no cgroup", printable(&self.pattern), self.profile)
    }
}

impl Selection {
    /// Adds what another source selects, where this one does not.
    pub fn extend(&mut self, mut other: Self) {
        let ours: HashSet<_> = self.selected.iter().map(|selected| selected.cgroup.id).collect();
        other.selected.retain(|new| !ours.contains(&new.cgroup.id));
        self.selected.extend(other.selected);
        self.warnings.extend(other.warnings);
        self.faults.extend(other.faults);
    }
}

/// `watch` is given each cgroup whose children matter, before they are read, so that a watcher
/// misses none that is made meanwhile.
pub fn select(
    root: &Root,
    policy: &PolicyMetadata,
    mut watch: impl FnMut(&Cgroup),
) -> Result<Selection> {
    let top = root.top().context("cannot read the cgroup root")?;
    let mut selection = Selection::default();
    let mut taken = HashMap::<u64, usize>::new();
    for (index, profile) in policy.profiles.iter().enumerate() {
        for pattern in &profile.cgroups {
            let Walk { found, failure } = expand(root, &top, &pattern.parse()?, &mut watch);
            if let Some(error) = failure {
                let pattern = printable(pattern);
                selection.faults.push(format!("a match of {pattern} may be NOT COVERED: {error}"));
            } else if found.is_empty() {
                let (profile, pattern) = (profile.name.clone(), pattern.clone());
                selection.unmatched.push(Unmatched { profile, pattern });
            }
            for cgroup in found {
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
) -> Walk {
    let (mut level, mut failure) = (vec![top.clone()], None);
    for component in pattern.components() {
        let mut next = Vec::new();
        for parent in &level {
            watch(parent);
            let matches = |child: &Cgroup| {
                component.matches(&child.name.file_name().unwrap_or_default().to_string_lossy())
            };
            let candidates = match component.is_literal() {
                true => root.get(&parent.name.join(component.as_str())).map(|child| vec![child]),
                false => parent.children(),
            };
            match candidates {
                Ok(children) => next.extend(children.into_iter().filter(matches)),
                Err(error) if cgroup::is_gone(&error) => {}
                Err(error) => failure = Some(error),
            }
        }
        level = next;
    }
    level.sort();
    Walk { found: level, failure }
}

/// Refuses a policy that would cut off the host's init, or the process that could undo it.
pub fn refuse_to_cover_the_host(root: &Root, policy: &PolicyMetadata) -> Result<()> {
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
    wanted.all(|part| names.next().is_some_and(|name| part.matches(&name.to_string_lossy())))
}
