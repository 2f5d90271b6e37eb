//! `--against`: judges the recorded attempts by another policy, with the kernel's own function.
//!
//! Everything about the recorded host comes from the log, never from the host that reads it.

use std::collections::HashMap;
use std::fmt;

use anyhow::Result;
use enforcer_common::{Class, Destination, Facts, Reason, Verdict};
use policy::{Classifier, Mode, Policy, Profile, Table};
use serde::Serialize;

use super::completeness::Completeness;
use super::counters::{Counters, Listing};
use super::line::Line;
use super::summary::Attempt;
use super::view::attempts;
use super::words::{Name, amount, number};

const MAX_ROWS: usize = 32_768;
const MAX_MISSING: usize = 4096;

/// The ways in which a verdict can change: each one's name in JSON, and its title.
const DIRECTIONS: [(&str, &str); 4] = [
    ("newly_denied", "Allowed before, and not now"),
    ("newly_allowed", "Not allowed before, and allowed now"),
    ("newly_enforced", "Let through by audit mode before, and denied now"),
    ("newly_audited", "Denied before, and let through by audit mode now"),
];

fn direction(before: Verdict, now: Verdict) -> Option<usize> {
    match (before, now) {
        _ if before == now => None,
        (Verdict::ALLOW, _) => Some(0),
        (_, Verdict::ALLOW) => Some(1),
        (_, Verdict::DENY) => Some(2),
        _ => Some(3),
    }
}

#[derive(Default, Serialize)]
struct Totals {
    replayed: u64,
    unchanged: u64,
    /// Attempts under a profile that the policy lacks.
    not_replayed: u64,
    /// Loopback attempts that `own_loopback` opens if the listener is the workload's.
    uncertain: u64,
}

#[derive(Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
struct Missing {
    profile: Name,
}

pub struct Replay<'a> {
    classes: Classifier,
    profiles: HashMap<&'a str, (&'a Profile, Table)>,
    totals: Totals,
    changes: [(u64, Counters<Attempt>); 4],
    missing: Counters<Missing>,
}

#[derive(Serialize)]
pub struct Comparison {
    #[serde(flatten)]
    totals: Totals,
    log: Completeness,
    missing_profiles: Listing<Missing>,
    changes: Vec<Change>,
}

#[derive(Serialize)]
struct Change {
    direction: &'static str,
    #[serde(skip)]
    title: &'static str,
    count: u64,
    #[serde(flatten)]
    attempts: Listing<Attempt>,
}

impl<'a> Replay<'a> {
    pub fn new(policy: &'a Policy) -> Result<Self> {
        let compile = |profile: &'a Profile| {
            Ok((&*profile.name, (profile, policy::compile(policy, profile)?)))
        };
        Ok(Self {
            classes: Classifier::new(policy),
            profiles: policy.profiles.iter().map(compile).collect::<Result<_>>()?,
            totals: Totals::default(),
            changes: std::array::from_fn(|_| (0, Counters::new(MAX_ROWS))),
            missing: Counters::new(MAX_MISSING),
        })
    }

    pub fn add(&mut self, line: &Line) {
        let Some((connection, before)) = line.connection() else {
            return;
        };
        let count = |total: &mut u64| *total = total.saturating_add(line.count());
        let Some((profile, table)) = self.profiles.get(line.profile()) else {
            self.missing.add((), Missing { profile: Name::new(line.profile()) }, line);
            return count(&mut self.totals.not_replayed);
        };
        let (recorded, class) = (connection.reason.known(), connection.known_class());
        let reason = match (recorded, line.endpoint()) {
            // No rule can change these reasons, though the profile's mode can change the verdict.
            (Some(fixed @ (Reason::QUARANTINE | Reason::SOCKET_TYPE | Reason::IP_OPTIONS)), _) => {
                fixed
            }
            (_, None) => Reason::SOCKET_TYPE,
            (_, Some((target, protocol))) => {
                let facts = Facts {
                    quarantined: false,
                    reply: profile.inbound && recorded == Some(Reason::INBOUND),
                    own_listener: profile.own_loopback && recorded == Some(Reason::OWN_LOOPBACK),
                };
                let host =
                    (class == Some(Class::HOST)).then(|| self.classes.judged_as(target.ip()));
                table.judge(&Destination::of(target, protocol), facts, host.as_slice()).reason
            }
        };
        count(&mut self.totals.replayed);
        if profile.own_loopback
            && class == Some(Class::LOOPBACK)
            && reason == Reason::PROHIBITED_CLASS
        {
            count(&mut self.totals.uncertain);
        }
        match direction(before, Verdict::of(reason, profile.mode == Mode::Audit)) {
            None => count(&mut self.totals.unchanged),
            Some(index) => {
                let (total, counters) = &mut self.changes[index];
                count(total);
                Attempt::of(line, connection, reason.name()).count_in(counters, line);
            }
        }
    }

    pub fn finish(self, log: Completeness, top: usize) -> Comparison {
        let changes = DIRECTIONS.into_iter().zip(self.changes);
        let changes = changes.map(|((direction, title), (count, counters))| Change {
            direction,
            title,
            count,
            attempts: counters.top(top),
        });
        let missing_profiles = self.missing.top(usize::MAX);
        Comparison { totals: self.totals, log, missing_profiles, changes: changes.collect() }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Totals { replayed, unchanged, uncertain, .. } = self.totals;
        let (all, changed) = (amount(replayed, "attempt"), number(replayed - unchanged));
        writeln!(
            f,
            "{all} replayed: {changed} with a new verdict, {} the same",
            number(unchanged)
        )?;
        f.write_str(&self.log.lines())?;
        for row in &self.missing_profiles.rows {
            let (profile, count) = (&row.key.profile, amount(row.count, "attempt"));
            writeln!(f, "warning: the policy has no profile {profile}: {count} not replayed")?;
        }
        let caps = self.changes.iter().map(|change| change.attempts.warning("distinct changes"));
        for warning in caps.chain([self.missing_profiles.warning("missing profiles")]).flatten() {
            writeln!(f, "warning: {warning}; the totals are exact")?;
        }
        if uncertain > 0 {
            let count = amount(uncertain, "loopback attempt");
            writeln!(
                f,
                "note: {count} taken as denied; own_loopback opens any to its own servers"
            )?;
        }
        self.changes.iter().try_for_each(|change| {
            let title = format!("{}: {}", change.title, amount(change.count, "attempt"));
            f.write_str(&attempts(&title, &change.attempts))
        })
    }
}
