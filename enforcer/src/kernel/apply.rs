//! Carries out a plan. This is the one write path of `run`, `apply` and the daemon.
//!
//! Trouble with one cgroup is reported and holds up no other. Any other failure stops the plan:
//! before the switch the old policy stands whole, and after it the new one does.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use bytemuck::Zeroable;
use enforcer_common::state::{Anchor, Binding, LANES, MAX_ANCHORS, Tally, Totals};
use enforcer_common::table::TableId;

use super::desired::{Compiled, Contents};
use super::links::Links;
use super::notes::{CgroupNote, ProfileNote, Revision, TableNote};
use super::object::EGRESS;
use super::plan::{Plan, Step};
use super::{Writer, state_dir, sys, tables};
use crate::cgroup::{self, Cgroup};
use crate::text::printable;

/// A selected cgroup that is not covered, and why.
#[derive(Debug)]
pub struct Uncovered {
    pub cgroup: Cgroup,
    pub cause: anyhow::Error,
}

impl std::fmt::Display for Uncovered {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} is NOT COVERED: {:#}", printable(&self.cgroup.label()), self.cause)
    }
}

impl Plan {
    /// Whether a flow that exists now could be denied afterwards.
    pub fn may_revoke(&self) -> bool {
        self.steps.iter().any(|step| match step {
            Step::Attach { cgroup, .. } => cgroup.is_populated(),
            Step::Repair { missing, .. } => !missing.is_empty(),
            Step::Switch { .. } => true,
            Step::SetHost { add, .. } => add.iter().any(crate::host::is_public),
            _ => false,
        })
    }
}

impl Writer {
    pub fn apply(&self, plan: &Plan, policy: &Compiled) -> Result<Vec<Uncovered>> {
        let too_many = |cgroup: &Cgroup| Uncovered {
            cgroup: cgroup.clone(),
            cause: anyhow!(
                "{MAX_ANCHORS} cgroups are attached, which is the limit\n\
                 help: select their parent, with `workloads = \"children\"`"
            ),
        };
        let mut uncovered: Vec<_> = plan.over_limit.iter().map(too_many).collect();
        for (profile, contents) in policy.note.profiles.iter().zip(&policy.contents) {
            self.introduce(profile, contents).context("cannot store a profile's names")?;
        }
        for step in &plan.steps {
            match (self.take(step, plan.root, policy), step) {
                (Ok(()), _) => {}
                (Err(error), Step::Attach { cgroup, .. } | Step::Repair { cgroup, .. }) => {
                    if !cgroup.open().is_err_and(|error| cgroup::is_gone(&error)) {
                        uncovered.push(Uncovered { cgroup: cgroup.clone(), cause: error.into() });
                    }
                }
                (Err(error), _) => return Err(error).context(format!("cannot {step}")),
            }
        }
        self.unpin_other_builds().context("cannot unpin another build's programs")?;
        Ok(uncovered)
    }

    /// A link holds its own program, so this changes nothing that is enforced.
    fn unpin_other_builds(&self) -> io::Result<()> {
        let builds = state_dir::list(&self.dir.layout().join("programs"))?;
        let ours = self.programs_path();
        builds.iter().filter(|build| **build != ours).try_for_each(|build| state_dir::remove(build))
    }

    fn take(&self, step: &Step, root: u64, policy: &Compiled) -> io::Result<()> {
        match step {
            Step::Forget { cgroup } => Links::of(&self.dir.layout(), *cgroup).remove(),
            Step::SetHost { add, remove } => {
                self.maps.host.set_all(add.iter().map(|&address| (address.into(), 1)))?;
                remove.iter().try_for_each(|&address| self.maps.host.remove(&address.into()))?;
                self.maps.advance(2)
            }
            Step::Fill { profile, .. } => {
                let contents = policy.contents.get(*profile);
                let contents = contents.ok_or(io::Error::other("it has gone from the kernel"))?;
                self.fill(policy.note.profiles[*profile].table, &contents.table)
            }
            Step::Attach { cgroup, profile, .. } => {
                let lane = (cgroup.depth() % LANES) as u32;
                let sides = [policy.note.profiles[*profile].binding(); 2];
                self.notes.put(cgroup.id, &CgroupNote::new(&cgroup.name, root))?;
                self.link(cgroup, Anchor { cgroup: cgroup.id, lane, ready: 0, sides })
            }
            Step::Repair { cgroup, missing } => {
                let anchor = self.maps.anchors.get(&cgroup.id)?.ok_or(io::ErrorKind::NotFound)?;
                let ready = if missing.is_empty() { anchor.ready } else { 0 };
                self.link(cgroup, Anchor { ready, ..anchor })
            }
            Step::Switch { bindings, .. } => self.switch(bindings, policy),
            Step::TakeOver { layout, cgroup, attached } => {
                self.take_over(layout, *cgroup, *attached)
            }
            Step::DropTables { tables } => self.drop_tables(tables),
        }
    }

    fn introduce(&self, profile: &ProfileNote, contents: &Contents) -> io::Result<()> {
        if !self.notes.has::<Revision>(profile.revision)? {
            self.notes.put(profile.revision, &contents.revision)?;
        }
        self.maps.totals.set_if_absent(&profile.binding().profile, &Totals::zeroed())
    }

    fn fill(&self, id: TableId, table: &policy::Table) -> io::Result<()> {
        self.notes.put(id, &TableNote { complete: false })?;
        tables::fill(&self.maps, id, table)?;
        self.notes.put(id, &TableNote { complete: true })
    }

    fn link(&self, cgroup: &Cgroup, anchor: Anchor) -> io::Result<()> {
        let directory = cgroup.open()?;
        let links = Links::of(&self.dir.layout(), cgroup.id);
        let tally = Tally { anchor: cgroup.id, ..Tally::default() };
        self.maps.tallies.set_if_absent(&cgroup.id, &tally)?;
        for (index, program) in self.programs.iter().enumerate() {
            links.ensure(program, directory.as_fd())?;
            if index == 0 {
                self.maps.anchors.set(&cgroup.id, &anchor)?;
            }
        }
        self.maps.anchors.set(&cgroup.id, &Anchor { ready: 1, ..anchor })
    }

    fn switch(&self, bindings: &BTreeMap<u64, Binding>, policy: &Compiled) -> io::Result<()> {
        let idle = (self.maps.generation()? as usize + 1) & 1;
        for (id, binding) in bindings {
            // An anchor whose cgroup was freed meanwhile, or whose attach failed, has nothing to switch.
            if let Some(mut anchor) = self.maps.anchors.get(id)?.filter(|it| it.cgroup == *id) {
                anchor.sides[idle] = *binding;
                match self.maps.anchors.set(id, &anchor) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    result => result?,
                }
            }
        }
        self.notes.put(idle as u64, &policy.note)?;
        // The commit point.
        self.maps.advance(1)
    }

    fn take_over(&self, layout: &Path, cgroup: u64, attached: bool) -> io::Result<()> {
        // The step that should have covered it may have failed.
        if attached && self.maps.anchors.get(&cgroup)?.is_none_or(|anchor| anchor.ready == 0) {
            return Ok(());
        }
        Links::of(layout, cgroup).remove()?;
        if Links::cgroups(layout)?.is_empty() {
            state_dir::remove(layout)?;
        }
        Ok(())
    }

    fn drop_tables(&self, ids: &BTreeSet<TableId>) -> io::Result<()> {
        // A program that read the old generation may still be looking at these.
        sys::wait_for_running_programs();
        for &id in ids {
            self.notes.put(id, &TableNote { complete: false })?;
        }
        tables::empty(&self.maps, ids)?;
        self.notes.remove::<TableNote>(ids)
    }

    /// Leaves the backstop on a cgroup that is about to be removed, with no pin to clean up.
    /// A closed socket can go on retransmitting what was dropped, for as long as it lingers.
    pub fn leave_backstop(&self, cgroup: &Cgroup) -> io::Result<()> {
        let egress = self.programs.iter().find(|program| program.hook == EGRESS);
        let program = egress.ok_or(io::ErrorKind::NotFound)?;
        match sys::attach_for_life(program.fd.as_fd(), cgroup.open()?.as_fd(), EGRESS.kind) {
            // It is there already.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(()),
            result => result,
        }
    }
}
