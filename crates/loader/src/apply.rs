//! Carries out a plan. This is the one write path of `run`, `apply` and the daemon.
//!
//! Enforcement comes before bookkeeping. Trouble with one cgroup, a name or a counter is reported
//! and holds up nothing else. A failure to load a table or to switch stops the plan, and the old
//! policy stands whole.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use bytemuck::Zeroable;
use enforcer_common::state::{Anchor, Binding, MAX_ANCHORS, NO_LANE, Totals};
use enforcer_common::table::TableId;

use super::desired::Compiled;
use super::links::Links;
use super::map::is_full;
use super::notes::{CgroupMetadata, Note, Revision, TableMetadata};
use super::object::EGRESS;
use super::plan::{Plan, Step};
use super::{Writer, state_dir, sys, tables};
use linux::cgroup::{self, Cgroup};
use linux::text::printable;
use tracing::warn;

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
            Step::SetHost { add, .. } => !add.is_empty(),
            _ => false,
        })
    }
}

/// A name or a counter that cannot be stored costs detail in the records, and no enforcement.
pub fn keep_books(action: &str, outcome: io::Result<()>) {
    if let Err(error) = outcome {
        warn!("cannot {action}, so records may lack detail: {error}");
    }
}

impl Writer {
    pub fn apply(&self, plan: &Plan, policy: &Compiled) -> Result<Vec<Uncovered>> {
        let too_many = |cgroup: &Cgroup| Uncovered {
            cgroup: cgroup.clone(),
            cause: anyhow!(
                "its profile is attached to {MAX_ANCHORS} cgroups, which is the limit\n\
                 help: select their parent, with `workloads = \"children\"`"
            ),
        };
        let mut uncovered: Vec<_> = plan.over_limit.iter().map(too_many).collect();
        // The first failure that let the plan go on.
        let mut failure = None;
        let (mut may_switch, mut may_drop) = (true, true);
        if !plan.steps.is_empty() || !policy.contents.is_empty() {
            keep_books("store the profiles' names", self.introduce(policy));
        }
        for step in &plan.steps {
            match step {
                Step::Switch { .. } if !may_switch => break,
                Step::DropTables { .. } if !may_drop => continue,
                _ => {}
            }
            let Err(error) = self.take(step, plan.root, policy) else {
                continue;
            };
            if let Step::Attach { cgroup, .. } | Step::Repair { cgroup, .. } = step {
                if !cgroup.open().is_err_and(|error| cgroup::is_gone(&error)) {
                    uncovered.push(Uncovered { cgroup: cgroup.clone(), cause: error });
                }
                continue;
            }
            let error = error.context(format!("cannot {step}"));
            match step {
                Step::Fill { .. } | Step::Switch { .. } => return Err(error),
                // A new `public` rule would open the address that is missing.
                Step::SetHost { .. } => may_switch = false,
                Step::Retire { .. } => may_drop = false,
                _ => {}
            }
            failure = failure.or(Some(error));
        }
        self.unpin_other_builds().context("cannot unpin another build's programs")?;
        match failure {
            // A cgroup that is open is the worse news, and the next plan meets the failure again.
            Some(error) if uncovered.is_empty() || !may_switch => Err(error),
            _ => Ok(uncovered),
        }
    }

    /// A link holds its own program, so this changes nothing that is enforced.
    fn unpin_other_builds(&self) -> io::Result<()> {
        let builds = state_dir::list(&self.dir.layout().join("programs"))?;
        let ours = self.programs_path();
        builds.iter().filter(|build| **build != ours).try_for_each(|build| state_dir::remove(build))
    }

    fn take(&self, step: &Step, root: u64, policy: &Compiled) -> Result<()> {
        match step {
            Step::Forget { cgroup } => Links::of(&self.dir.layout(), *cgroup).remove()?,
            Step::SetHost { add, remove } => {
                self.maps.host.set_all(add.iter().map(|&address| (address.into(), 1)))?;
                remove.iter().try_for_each(|&address| self.maps.host.remove(&address.into()))?;
                self.maps.advance(2)?;
            }
            Step::Fill { profile, .. } => {
                let contents =
                    policy.contents.get(*profile).context("it has gone from the kernel")?;
                self.fill(policy.note.profiles[*profile].table, &contents.table, policy)?;
            }
            &Step::Attach { ref cgroup, profile, lane, .. } => {
                let sides = [policy.note.profiles[profile].binding(); 2];
                // The storage outlasts a detach.
                let epoch = self.maps.anchors.get(&cgroup.id)?.map_or(0, |earlier| earlier.epoch);
                let anchor = Anchor { cgroup: cgroup.id, lane, epoch, sides, ..Anchor::zeroed() };
                self.link(cgroup, root, anchor)?;
                self.maps.anchors.set(&cgroup.id, &Anchor { ready: 1, ..anchor })?;
                if lane == NO_LANE {
                    warn!(
                        "{} is nested with too many covered cgroups to cache its verdicts, \
                         so each of its packets is judged, and accepted connections leave no record",
                        printable(&cgroup.label())
                    );
                }
            }
            Step::Repair { cgroup, missing } => self.repair(cgroup, root, missing)?,
            Step::Switch { bindings, .. } => self.switch(bindings, policy)?,
            Step::TakeOver { layout, cgroup, attached } => {
                self.take_over(layout, *cgroup, *attached)?;
            }
            Step::Retire { cgroup, heir } => self.retire(cgroup, *heir)?,
            Step::DropLayout { layout } => state_dir::remove(layout)?,
            Step::DropTables { tables } => self.drop_tables(tables)?,
        }
        Ok(())
    }

    /// Stores the names and makes the counters of a policy's profiles.
    fn introduce(&self, policy: &Compiled) -> io::Result<()> {
        for (profile, contents) in policy.note.profiles.iter().zip(&policy.contents) {
            if !self.notes.has::<Revision>(profile.revision)? {
                self.put_essential(profile.revision, &contents.revision, policy)?;
            }
        }
        policy.note.profiles.iter().try_for_each(|profile| {
            self.maps.totals.set_if_absent(&profile.binding().profile, &Totals::zeroed())
        })
    }

    /// If there is no room, the names of earlier and refused policies give way.
    fn put_essential<N: Note>(&self, id: u64, note: &N, policy: &Compiled) -> io::Result<()> {
        match self.notes.put(id, note) {
            Err(error) if is_full(&error) => {
                let mut unused = self.notes.ids::<Revision>()?;
                let in_force = self.policy()?.unwrap_or_default();
                for profile in in_force.profiles.iter().chain(&policy.note.profiles) {
                    unused.remove(&profile.revision);
                }
                for anchor in Links::cgroups(&self.dir.layout())? {
                    unused.remove(&self.revision_of(anchor));
                }
                self.notes.remove::<Revision>(&unused)?;
                self.notes.put(id, note)
            }
            result => result,
        }
    }

    fn fill(&self, id: TableId, table: &policy::Table, policy: &Compiled) -> Result<()> {
        self.put_essential(id, &TableMetadata { complete: false }, policy)?;
        match tables::fill(&self.maps, id, table) {
            Err(error) if is_full(&error) => anyhow::bail!(
                "the maps are full of the tables of cgroups that are no longer selected\n\
                 help: `enforcer status` lists those cgroups; end or detach some"
            ),
            result => result?,
        }
        Ok(self.notes.put(id, &TableMetadata { complete: true })?)
    }

    /// Attaches every program that the cgroup will take, since each one closes something.
    fn link(&self, cgroup: &Cgroup, root: u64, anchor: Anchor) -> io::Result<()> {
        let directory = cgroup.open()?;
        let links = Links::of(&self.dir.layout(), cgroup.id);
        keep_books("store a cgroup's name", self.name_cgroup(cgroup, root));
        keep_books("make a cgroup's counters", self.maps.tallies.add(cgroup.id, cgroup.id));
        let (mut outcome, mut has_storage) = (Ok(()), false);
        for program in &self.programs {
            let linked = links.ensure(program, directory.as_fd());
            if linked.is_ok() && !std::mem::replace(&mut has_storage, true) {
                self.maps.anchors.set(&cgroup.id, &anchor)?;
            }
            outcome = outcome.and(linked.map_err(|error| match is_full(&error) {
                true => io::Error::other(format!(
                    "its {} hook has as many programs as the kernel allows\n\
                     help: `bpftool cgroup show` lists them",
                    program.hook.name
                )),
                false => error,
            }));
        }
        outcome
    }

    fn repair(&self, cgroup: &Cgroup, root: u64, missing: &[&str]) -> io::Result<()> {
        let mut anchor = self.maps.anchors.get(&cgroup.id)?.ok_or(io::ErrorKind::NotFound)?;
        let was_blind = anchor.ready == 0 || missing.iter().any(|it| it.starts_with("connect"));
        if !missing.is_empty() {
            anchor.ready = 0;
        }
        self.link(cgroup, root, anchor)?;
        if anchor.ready == 0 {
            // Sockets may have changed unseen, so what is remembered of them is doubted from now on.
            anchor.epoch = anchor.epoch.wrapping_add(was_blind.into());
            self.maps.anchors.set(&cgroup.id, &anchor)?;
            self.maps.advance(2)?;
        }
        self.maps.anchors.set(&cgroup.id, &Anchor { ready: 1, ..anchor })
    }

    pub(super) fn name_cgroup(&self, cgroup: &Cgroup, root: u64) -> io::Result<()> {
        match self.notes.has::<CgroupMetadata>(cgroup.id)? {
            true => Ok(()),
            false => self.notes.put(cgroup.id, &CgroupMetadata::new(&cgroup.name, root)),
        }
    }

    pub(super) fn is_ready(&self, anchor: u64) -> io::Result<bool> {
        Ok(self.maps.anchors.get(&anchor)?.is_some_and(|anchor| anchor.ready != 0))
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
        self.put_essential(idle as u64, &policy.note, policy)?;
        // The commit point.
        self.maps.advance(1)
    }

    fn take_over(&self, layout: &Path, cgroup: u64, attached: bool) -> io::Result<()> {
        // The step that should have covered it may have failed.
        if attached && !self.is_ready(cgroup)? {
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
            self.notes.put(id, &TableMetadata { complete: false })?;
        }
        tables::empty(&self.maps, ids)?;
        self.notes.remove::<TableMetadata>(ids)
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
