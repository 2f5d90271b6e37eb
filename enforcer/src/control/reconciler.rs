//! One round of enforcing: observe, plan, apply, attend to the brokers, revoke and sweep.
//!
//! The caller only says what it wants. A round holds the write lock throughout, and prints nothing,
//! so a stuck terminal cannot keep another controller waiting.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use audit::controller::ProcessTracker;
use linux::cgroup::Root;
use linux::host;
use loader::{
    Compiled, Desired, Garbage, Observed, Plan, ProgramSet, Size, StateDir, Uncovered, Writer,
    warn_if_not_stored,
};

use super::brokers::{self, Brokers, Home};
use super::discovery::Selection;
use super::revoke::{self, Revoked};
use super::workloads::{self, Workload};

/// How much a round looks at.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Depth {
    /// Trusts the links that are pinned, so that a new cgroup is covered soon.
    Quick,
    /// Checks every link, and sweeps what the last thorough round also found unused. The wait lets
    /// the audit name the last decisions of a workload that has ended.
    Thorough,
    /// Checks every link, and sweeps all that is unused, since no round will follow.
    Only,
}

pub struct Reconciler {
    pub brokers: Brokers,
    pub processes: Option<Arc<ProcessTracker>>,
    /// What the next round's policy needs.
    pub program_set: ProgramSet,
    dir: StateDir,
    root: Root,
    size: Size,
    garbage: Garbage,
    /// Whether flows may have been revoked, and not yet aborted.
    must_revoke: bool,
    /// The workloads that tripwires had quarantined by the last round.
    tripped: BTreeSet<u64>,
    revoked: Vec<Revoked>,
}

/// What a round did, and what the kernel enforced at its end.
#[derive(Default)]
pub struct Round {
    pub plan: Plan,
    pub selection: Selection,
    pub uncovered: Vec<Uncovered>,
    pub workloads: Vec<Workload>,
    /// The ids of the cgroups that have our programs.
    pub anchors: BTreeSet<u64>,
    /// Those of them that enforce a quarantine.
    pub holding_quarantine: BTreeSet<u64>,
    pub brokers: brokers::Report,
    /// Why aborting flows or sweeping failed. The policy is in force all the same.
    pub late_failure: Option<anyhow::Error>,
}

impl Reconciler {
    pub fn new(dir: &StateDir, root: &Root, size: Size, home: Home) -> Self {
        let (dir, root, garbage) = (dir.clone(), root.clone(), Garbage::default());
        // The last controller may have been killed just after its switch.
        Self {
            brokers: Brokers::new(home),
            processes: None,
            program_set: ProgramSet::Whole,
            dir,
            root,
            size,
            garbage,
            must_revoke: true,
            tripped: BTreeSet::new(),
            revoked: Vec::new(),
        }
    }

    /// `desire` gives the policy and the cgroups that it selects. It is called under the lock.
    pub fn round<P: Borrow<Compiled>>(
        &mut self,
        depth: Depth,
        desire: impl FnOnce(&Writer, &Observed) -> Result<(P, Selection)>,
    ) -> Result<Round> {
        let writer = Writer::open_for(&self.dir, self.size, self.program_set)?;
        let mut observed = match depth {
            Depth::Quick => writer.observe_fast(&self.root)?,
            Depth::Thorough | Depth::Only => writer.observe(&self.root)?,
        };
        let (written, mut selection) = desire(&writer, &observed)?;
        let extended =
            self.brokers.prepare((&writer, &observed), written.borrow(), &mut selection)?;
        let policy = extended.as_ref().unwrap_or(written.borrow());
        let plan = plan(&observed, policy, &selection)?;
        // A run's first round covers cgroups that it has only just made, so they have no flows.
        let is_new_run = self.dir.is_run()
            && observed.anchors.is_empty()
            && !selection.selected.iter().any(|selected| selected.cgroup.is_populated());
        self.must_revoke = !is_new_run && (self.must_revoke || plan.may_revoke());
        // Before the attach, for which a workload's first command may be waiting.
        if let Some(processes) = &self.processes {
            processes.follow(selection.selected.iter().map(|selected| selected.cgroup.id));
        }
        // A broker that lacks the rules of the revision in force refuses every name.
        self.brokers.flush();
        let outcome = writer.apply(&plan, policy);
        if !plan.steps.is_empty() {
            observed = writer.observe_fast(&self.root)?;
        }
        let brokers = self.brokers.attend(&writer, &observed, depth == Depth::Only);
        self.update_tracker(observed.anchors.keys().copied().collect());
        // A step that failed after the switch must not keep the revoked flows waiting.
        let uncovered = outcome.inspect_err(|_| drop(self.revoke(&writer, &observed)))?;
        let revoked = self.revoke(&writer, &observed);
        // A broker ends the revoked connections on its last order, which must leave before the round counts as done.
        self.brokers.flush();

        // Only an audit reads the workloads' names, and a command that runs once has none.
        let workloads = if depth == Depth::Only { Vec::new() } else { name(&writer, &observed)? };
        let late_failure = revoked.and_then(|()| self.sweep(&writer, &observed, depth)).err();
        let (brokers, late_failure) = match brokers {
            Ok(report) => (report, late_failure),
            Err(error) => {
                (brokers::Report::default(), Some(error.context("cannot attend to the brokers")))
            }
        };
        let anchors = observed.anchors.into_keys().collect();
        let holding_quarantine = observed.holding_quarantine;
        Ok(Round {
            plan,
            selection,
            uncovered,
            workloads,
            anchors,
            holding_quarantine,
            brokers,
            late_failure,
        })
    }

    /// Tells the tracker of the anchors as they are now, and of the secrets' values.
    pub fn update_tracker(&self, anchors: BTreeSet<u64>) {
        if let Some(processes) = &self.processes {
            processes.hide(self.brokers.values());
            processes.retain(|anchor| anchors.contains(&anchor));
            processes.follow(anchors);
        }
    }

    /// The flows that were aborted since the last call, even by a round that then failed.
    pub fn take_revoked(&mut self) -> Vec<Revoked> {
        std::mem::take(&mut self.revoked)
    }

    fn revoke(&mut self, writer: &Writer, observed: &Observed) -> Result<()> {
        let tripped = writer.tripped()?;
        self.must_revoke |= !tripped.is_subset(&self.tripped);
        self.tripped = tripped;
        if self.must_revoke {
            self.revoked.extend(revoke::revoke(writer, observed)?);
            self.must_revoke = false;
        }
        Ok(())
    }

    fn sweep(&mut self, writer: &Writer, observed: &Observed, depth: Depth) -> Result<()> {
        if depth != Depth::Quick {
            let garbage = Garbage::find(writer, observed)?;
            writer.sweep(if depth == Depth::Only { &garbage } else { &self.garbage }, &garbage)?;
            self.garbage = garbage;
        }
        Ok(())
    }
}

/// The steps from what is observed to the policy.
pub fn plan(observed: &Observed, policy: &Compiled, selection: &Selection) -> Result<Plan> {
    let desired = Desired { policy, selected: &selection.selected, host: &host::addresses()? };
    let mut plan = loader::plan(observed, &desired);
    if !selection.faults.is_empty() {
        plan.retire_nothing();
    }
    Ok(plan)
}

/// Lists the workloads, and pins their names for the records that are written after they have gone.
fn name(writer: &Writer, observed: &Observed) -> Result<Vec<Workload>> {
    let workloads = workloads::list(writer, &workloads::anchors(writer, observed)?)?;
    let children = workloads.iter().filter(|workload| workload.cgroup != workload.anchor);
    let children: Vec<_> = children.map(|child| &child.cgroup).collect();
    warn_if_not_stored("store a workload's name", writer.name_workloads(&children, observed.root));
    Ok(workloads)
}
