//! Keeps the kernel in line with the policy, and tells the journal what changed.
//!
//! The policy that it follows is the one pinned in the kernel. All that it keeps in memory is what
//! it has already reported, and the source that Services are resolved in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};

use super::health::{Census, Health};
use super::journal::Journal;
use super::source::{Loaded, Source};
use super::watch::CgroupWatch;
use crate::control::discovery;
use crate::control::discovery::Selection;
use crate::control::enforce;
use crate::control::revoke;
use crate::control::workloads::{self, Workload};
use linux::cgroup::{Cgroup, Root};
use linux::text::printable;
use loader::{
    Compiled, Garbage, Observed, Plan, Size, Step, Store, Uncovered, Writer, warn_if_not_stored,
};
use records::PolicyEvent;
use tracing::{info, warn};

pub struct Controller {
    source: Source,
    store: Arc<Store>,
    root: Root,
    journal: Journal,
    health: Arc<Health>,
    known: BTreeMap<(u64, u64), Workload>,
    uncovered: BTreeSet<u64>,
    warnings: Vec<String>,
    garbage: Garbage,
    /// Whether flows may have been revoked, and not yet aborted.
    must_revoke: bool,
}

impl Controller {
    pub fn new(
        source: Source,
        store: &Arc<Store>,
        root: &Root,
        journal: &Journal,
        health: &Arc<Health>,
    ) -> Result<Self> {
        let anchors = workloads::anchors(store, &store.observe_fast(root)?)?;
        Ok(Self {
            source,
            known: workloads::list(store, &anchors)?.into_iter().map(|it| (it.key(), it)).collect(),
            store: Arc::clone(store),
            root: root.clone(),
            journal: journal.clone(),
            health: Arc::clone(health),
            uncovered: BTreeSet::new(),
            warnings: Vec::new(),
            garbage: Garbage::default(),
            // The last daemon may have been killed just after its switch.
            must_revoke: true,
        })
    }

    /// A file that cannot be used is fatal only if no policy is pinned.
    pub fn start(&mut self, policy: Result<Loaded>, watch: &mut CgroupWatch) -> Result<()> {
        if let Err(error) = self.load(policy, watch) {
            if self.store.policy()?.is_none() {
                return Err(error);
            }
            self.refuse(&error);
            self.reconcile(None, true, watch)?;
        }
        Ok(())
    }

    pub fn reload(&mut self, watch: &mut CgroupWatch) {
        if let Err(error) =
            self.load(self.source.load(&self.root, self.store.dir(), Some(&self.store)), watch)
        {
            self.refuse(&error);
            self.follow(watch);
        }
    }

    /// Covers new cgroups, as quickly as it can.
    pub fn follow(&mut self, watch: &mut CgroupWatch) {
        if let Err(error) = self.reconcile(None, false, watch) {
            self.fail(&error);
        }
    }

    /// Also looks at every link, and sweeps up. True if it had to repair one.
    pub fn check(&mut self, watch: &mut CgroupWatch) -> bool {
        let before = self.health.read().repairs;
        if let Err(error) = self.reconcile(None, true, watch) {
            self.fail(&error);
        }
        self.health.read().repairs > before
    }

    fn load(&mut self, loaded: Result<Loaded>, watch: &mut CgroupWatch) -> Result<()> {
        let (policy, model) = loaded?;
        let hash = policy.metadata.hash.clone();
        let earlier = std::mem::replace(&mut self.source.model, model);
        let outcome = self.reconcile(Some(policy), true, watch);
        linux::memory::trim();
        match outcome {
            Err(error) if self.store.policy()?.is_none_or(|it| it.hash != hash) => {
                self.source.model = earlier;
                return Err(error);
            }
            // The switch was made, and what failed after it is tried again.
            Err(error) => self.fail(&error),
            Ok(()) => {}
        }
        info!("loaded the policy {hash:.12}");
        self.health.update(|state| state.refusal = None);
        self.journal.policy(PolicyEvent::Loaded, None);
        Ok(())
    }

    fn refuse(&self, error: &anyhow::Error) {
        let message = format!("{error:#}");
        info!("REFUSED the policy file, and the last good policy holds: {message}");
        self.health.update(|state| {
            state.refusal = Some(message.clone());
            state.refusals += 1;
        });
        self.journal.policy(PolicyEvent::Refused, Some(message));
    }

    fn fail(&self, error: &anyhow::Error) {
        let faults = vec![format!("{error:#}")];
        if self.health.read().faults != faults {
            info!("{}", faults[0]);
        }
        self.health.update(|state| state.faults = faults);
    }

    fn reconcile(
        &mut self,
        new: Option<Compiled>,
        thorough: bool,
        watch: &mut CgroupWatch,
    ) -> Result<()> {
        let writer = Writer::open(self.store.dir(), Size::Full)?;
        let mut observed =
            if thorough { writer.observe(&self.root)? } else { writer.observe_fast(&self.root)? };
        let is_new = new.is_some();
        let policy = new.or_else(|| observed.policy.clone().map(Compiled::in_force));
        let policy = policy.context("the pinned policy has gone")?;
        let snapshot = self.source.snapshot(&self.health);
        let policy = self.source.bring_up_to_date(policy, snapshot.as_deref())?;
        let (root, mut want) = (&self.root, |cgroup: &Cgroup| watch.want(cgroup));
        let pods = discovery::pods::select(
            root,
            &writer,
            &policy.metadata,
            snapshot.as_deref(),
            &mut want,
        )?;
        let (plan, selection) = enforce::plan(root, &observed, &policy, pods, want)?;
        if is_new {
            selection.unmatched.iter().for_each(|unmatched| warn!("{unmatched}"));
        }
        self.must_revoke |= plan.may_revoke();
        let outcome = writer.apply(&plan, &policy);
        if !plan.steps.is_empty() {
            observed = writer.observe_fast(&self.root)?;
        }
        // A step that failed after the switch must not keep the revoked flows waiting.
        let uncovered = outcome.inspect_err(|_| drop(self.revoke(&writer, &observed)))?;

        let anchors = workloads::anchors(&writer, &observed)?;
        anchors.iter().filter(|it| it.is_split()).for_each(|it| watch.want(&it.cgroup));
        watch.prune();
        let workloads = workloads::list(&writer, &anchors)?;
        let children = workloads.iter().filter(|it| it.cgroup != it.anchor).map(|it| &it.cgroup);
        let named = writer.name_workloads(&children.collect::<Vec<_>>(), observed.root);
        warn_if_not_stored("store a workload's name", named);
        self.report_coverage(&plan, &uncovered, selection);
        self.report_workloads(workloads, &observed, &plan);

        self.revoke(&writer, &observed)?;
        if thorough {
            let garbage = Garbage::find(&writer, &observed)?;
            writer.sweep(&self.garbage, &garbage)?;
            self.garbage = garbage;
        }
        Ok(())
    }

    fn revoke(&mut self, writer: &Writer, observed: &Observed) -> Result<()> {
        if self.must_revoke {
            revoke::revoke(writer, observed)?.iter().for_each(|it| self.journal.revoked(it));
            self.must_revoke = false;
        }
        Ok(())
    }

    fn report_coverage(&mut self, plan: &Plan, uncovered: &[Uncovered], selection: Selection) {
        let Selection { mut warnings, faults, unmatched, .. } = selection;
        warnings.extend_from_slice(&faults);
        for new in warnings.iter().filter(|warning| !self.warnings.contains(warning)) {
            warn!("{new}");
        }
        self.warnings = warnings;
        for new in uncovered.iter().filter(|it| !self.uncovered.contains(&it.cgroup.id)) {
            info!("{new}");
            let cause = format!("{:#}", new.cause);
            self.journal.workload(PolicyEvent::Uncovered, &new.cgroup, None, Some(cause));
        }
        self.uncovered = uncovered.iter().map(|it| it.cgroup.id).collect();
        let mut repairs = 0;
        for step in &plan.steps {
            if let Step::Repair { cgroup, missing } = step
                && !missing.is_empty()
                && !self.uncovered.contains(&cgroup.id)
            {
                warn!("links had gone, and it was necessary to {step}");
                let message = format!("restored {}", missing.join(", "));
                self.journal.workload(PolicyEvent::Repaired, cgroup, None, Some(message));
                repairs += 1;
            }
        }
        self.health.update(|state| {
            state.faults = uncovered.iter().map(ToString::to_string).chain(faults).collect();
            state.unmatched = unmatched.into_iter().map(|it| it.profile).collect();
            state.uncovered = uncovered.len();
            state.repairs += repairs;
        });
    }

    fn report_workloads(&mut self, workloads: Vec<Workload>, observed: &Observed, plan: &Plan) {
        let mut retired = BTreeSet::new();
        for step in &plan.steps {
            if let Step::Retire { cgroup, .. } = step
                && !observed.anchors.contains_key(&cgroup.id)
            {
                info!(
                    "{} is now covered by the selected cgroup above it",
                    printable(&cgroup.label())
                );
                retired.insert(cgroup.id);
            }
        }
        let tell = |event, it: &Workload| {
            self.journal.workload(event, &it.cgroup, Some(&it.profile), None)
        };
        let mut census: BTreeMap<&str, Census> = BTreeMap::new();
        for workload in &workloads {
            let before = self.known.remove(&workload.key());
            if before.is_none() {
                tell(PolicyEvent::WorkloadGained, workload);
            }
            match (before.is_some_and(|it| it.quarantined), workload.quarantined) {
                (false, true) => tell(PolicyEvent::Quarantined, workload),
                (true, false) => tell(PolicyEvent::Released, workload),
                _ => {}
            }
            let named = || Census { profile: workload.profile.clone(), ..Census::default() };
            let count = census.entry(&workload.profile).or_insert_with(named);
            count.all += 1;
            count.audit += u64::from(workload.is_audit());
            count.quarantined += u64::from(workload.quarantined);
            count.retained += u64::from(workload.retained);
        }
        for gone in self.known.values() {
            let (exists, is_attached) =
                (gone.cgroup.open().is_ok(), observed.anchors.contains_key(&gone.anchor.id));
            // Some cgroups are listed only for as long as they are quarantined.
            if gone.quarantined
                && exists
                && is_attached
                && !observed.holding_quarantine.contains(&gone.anchor.id)
            {
                tell(PolicyEvent::Released, gone);
            }
            let detached = exists && !is_attached && !retired.contains(&gone.anchor.id);
            tell(if detached { PolicyEvent::Detached } else { PolicyEvent::WorkloadLost }, gone);
        }
        self.health.update(|state| state.workloads = census.into_values().collect());
        self.known = workloads.into_iter().map(|it| (it.key(), it)).collect();
    }
}
