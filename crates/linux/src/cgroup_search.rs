//! Looks for a cgroup by its id, within a budget.
//!
//! One thread names every workload's records. A workload with many cgroups, or with many that end
//! before they are named, must not be able to keep that thread from the others.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use crate::cgroup::Cgroup;

/// A search is charged for what it reads and not for the time that it takes, so a slow machine names
/// as many cgroups as a fast one.
const PER_DIRECTORY: Duration = Duration::from_micros(50);
const PER_CHILD: Duration = Duration::from_micros(3);
/// How far searches may run ahead of their share, which allows for bursts.
const CREDIT: Duration = Duration::from_secs(2);

pub struct Search {
    /// Searches below one cgroup may use one part in this many of the time. So may all together.
    own_share: u32,
    all_share: u32,
    /// When the searches below each cgroup will have been paid for, and when all of them will.
    paid_at: HashMap<u64, Instant>,
    all_paid_at: Option<Instant>,
}

impl Search {
    /// For an anchor's children. The host makes those, and may start hundreds in a second.
    pub fn for_workloads() -> Self {
        Self { own_share: 4, all_share: 3, paid_at: HashMap::new(), all_paid_at: None }
    }

    /// For the cgroups that a workload makes itself. It has a budget apart, so that using it up
    /// costs no workload its name.
    pub fn within_workloads() -> Self {
        Self { own_share: 20, all_share: 4, ..Self::for_workloads() }
    }

    /// The cgroup `wanted` and its siblings, which are often wanted next. Nothing, if it is not
    /// below `top` or the budget is spent.
    pub fn find(&mut self, top: Cgroup, wanted: u64) -> Vec<Cgroup> {
        self.find_at(Instant::now(), top, wanted)
    }

    fn find_at(&mut self, now: Instant, top: Cgroup, wanted: u64) -> Vec<Cgroup> {
        self.paid_at.retain(|_, at| *at > now);
        let own = self.paid_at.entry(top.id).or_insert(now);
        let all = self.all_paid_at.insert(self.all_paid_at.map_or(now, |at| at.max(now)));
        let mut waiting = vec![top];
        while *own < now + CREDIT
            && *all < now + CREDIT
            && let Some(parent) = waiting.pop()
        {
            let mut children = parent.children().unwrap_or_default();
            let cost = PER_DIRECTORY + PER_CHILD * children.len() as u32;
            *own += cost * self.own_share;
            *all += cost * self.all_share;
            if children.iter().any(|child| child.id == wanted) {
                return children;
            }
            // Ids rise with time, so a cgroup's ancestors are older, and the newest are the likeliest.
            children.retain(|child| child.id < wanted && has_children(child));
            children.sort_by_key(|child| child.id);
            waiting.extend(children);
        }
        Vec::new()
    }
}

/// A directory has two links, and one more for each directory in it.
fn has_children(cgroup: &Cgroup) -> bool {
    cgroup.path.metadata().is_ok_and(|about| about.nlink() > 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_past_its_own_budget_or_that_of_all_finds_nothing_until_it_is_paid_for() {
        let directory = tempfile::tempdir().unwrap();
        let child = directory.path().join("child");
        std::fs::create_dir(&child).unwrap();
        let (wanted, now) = (child.metadata().unwrap().ino(), Instant::now());
        let top = |id| Cgroup { name: "/".into(), id, path: directory.path().into() };
        let affordable = |share: u32| {
            CREDIT.as_nanos().div_ceil(((PER_DIRECTORY + PER_CHILD) * share).as_nanos()) as usize
        };
        for mut search in [Search::for_workloads(), Search::within_workloads()] {
            let (own, all) = (affordable(search.own_share), affordable(search.all_share));
            let mut spend = |id| {
                let found = |_: &usize| !search.find_at(now, top(id), wanted).is_empty();
                (0..=all).take_while(found).count()
            };
            assert_eq!(spend(1), own);
            assert_eq!((2..10).map(spend).sum::<usize>(), all - own);
            assert_eq!(search.find_at(now + CREDIT, top(1), wanted)[0].id, wanted);
        }
    }
}
