//! Limits how many records each workload may have, and counts those that it may not.

use std::collections::HashMap;

use super::names::Source;

const SECOND: u64 = 1_000_000_000;

pub struct Budgets {
    /// What one record costs, in nanoseconds. Zero for no limit.
    cost: u64,
    workloads: HashMap<u64, Spending>,
}

struct Spending {
    /// When the records so far will have been paid for.
    paid_at: u64,
    source: Source,
    /// The decisions, and the records of other types, that were refused.
    refused: (u64, u64),
}

impl Budgets {
    pub fn new(per_second: u32) -> Self {
        Self { cost: SECOND.checked_div(per_second.into()).unwrap_or(0), workloads: HashMap::new() }
    }

    /// Admits a record, or counts its weight as refused. A second's worth may come at once.
    ///
    /// `time` is the event's own, so that a backlog which is read late is not taken for a flood.
    pub fn admit(&mut self, source: Source, time: u64, weight: (u64, u64)) -> bool {
        let fresh = Spending { paid_at: 0, source, refused: (0, 0) };
        let spending = self.workloads.entry(source.workload).or_insert(fresh);
        let paid_at = spending.paid_at.max(time) + self.cost;
        let admitted = self.cost == 0 || paid_at <= time + SECOND;
        if admitted {
            spending.paid_at = paid_at;
        } else {
            spending.refused.0 += weight.0;
            spending.refused.1 += weight.1;
        }
        admitted
    }

    /// Charges for a record that must go out whatever is left.
    pub fn charge(&mut self, workload: u64) {
        self.workloads.entry(workload).and_modify(|spent| spent.paid_at += self.cost);
    }

    /// Takes what was refused, and forgets the workloads that owe nothing.
    pub fn settle(&mut self, now: u64) -> Vec<(Source, (u64, u64))> {
        let all = self
            .workloads
            .values_mut()
            .map(|spent| (spent.source, std::mem::take(&mut spent.refused)));
        let refused = all.filter(|(_, refused)| *refused != (0, 0)).collect();
        self.workloads.retain(|_, it| it.paid_at > now);
        refused
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_spends_only_its_own_budget_and_every_refusal_is_counted() {
        let source = |workload| Source { anchor: 1, workload, cgroup: workload, revision: 1 };
        let mut budgets = Budgets::new(100);
        let mut burst =
            |who, time| (0..250).filter(|_| budgets.admit(source(who), time, (1, 0))).count();
        assert_eq!([burst(2, SECOND), burst(3, SECOND), burst(2, SECOND * 3 / 2)], [100, 100, 50]);
        let mut refused = budgets.settle(0);
        refused.sort_by_key(|(source, _)| source.workload);
        assert_eq!(refused, [(source(2), (350, 0)), (source(3), (150, 0))]);
    }
}
