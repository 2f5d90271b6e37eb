//! `--suggest`: the smallest policy that allows the traffic in a log.
//!
//! It opens an address, port and protocol only if the log shows them allowed, or shows a public
//! address let through by audit mode for want of a rule. Everything else that was tried is a
//! comment. The text is parsed and compiled before anyone sees it.

mod cgroups;
mod rules;
mod write;

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Result, anyhow, ensure};
use enforcer_common::{Class, Reason, Verdict};
use policy::{Classifier, Policy};

use super::line::{Kind, Line};
use super::soundness::Soundness;
use super::tally::{Row, Tally};
use super::words::{Name, amount};

/// These keep the result within a policy's own limits.
const MAX_USES: usize = 32_768;
const MAX_WORKLOADS: usize = 4096;
const MAX_PROFILES: usize = 1024;
/// A DNS name at its longest.
const MAX_COMMENT_BYTES: usize = 253;

/// What becomes of a destination.
#[derive(Clone, Copy, Eq, Hash, Ord, PartialEq, PartialOrd)]
enum Standing {
    Broker,
    Resolver,
    Open,
    Prohibited(Class),
    DenyRule,
    /// It was stopped, so it is no part of the traffic.
    Denied,
}

#[derive(Eq, Hash, Ord, PartialEq, PartialOrd)]
struct Use {
    profile: Name,
    standing: Standing,
    target: SocketAddr,
    protocol: u8,
}

#[derive(Default)]
struct Detail {
    name: Name,
    public: bool,
}

/// One recorded profile.
#[derive(Default)]
struct Seen {
    under_run: bool,
    own_loopback: bool,
    inbound: bool,
    /// Attempts that no policy can allow.
    hopeless: u64,
    uses: Vec<Row<Use, Detail>>,
    workloads: Vec<Name>,
}

pub struct Traffic {
    classes: Classifier,
    profiles: BTreeMap<Name, Seen>,
    too_many_profiles: bool,
    uses: Tally<Use, Detail>,
    /// By profile and path.
    workloads: Tally<(Name, Name)>,
}

pub struct Suggestion {
    pub text: String,
    pub warnings: Vec<String>,
}

impl Traffic {
    pub fn new() -> Self {
        Self {
            classes: Classifier::new(&Policy::default()),
            profiles: BTreeMap::new(),
            too_many_profiles: false,
            uses: Tally::new(MAX_USES),
            workloads: Tally::new(MAX_WORKLOADS),
        }
    }

    pub fn add(&mut self, line: &Line) {
        // A workload that sent nothing needs its profile too, or nothing would cover it.
        if line.profile.is_empty() || line.kind == Kind::Other {
            return;
        }
        let profile = Name::new(&line.profile);
        if self.profiles.len() == MAX_PROFILES && !self.profiles.contains_key(&profile) {
            return self.too_many_profiles = true;
        }
        let seen = self.profiles.entry(profile.clone()).or_default();
        if line.is_from_run() {
            seen.under_run = true;
        } else if !line.workload.is_empty() {
            self.workloads.add(&profile, (profile.clone(), Name::new(&line.workload)), line);
        }
        let (Some(verdict), Some(reason)) = (line.verdict(), Reason::from_name(&line.reason))
        else {
            return;
        };
        let mut give_up = || seen.hopeless = seen.hopeless.saturating_add(line.count);
        let Some((asked, protocol)) = line.endpoint() else {
            return give_up();
        };
        let target = SocketAddr::new(self.classes.judged_as(asked.ip()), asked.port());
        // The record knows the site's own addresses, but its word alone makes nothing public.
        let class = match self.classes.classify(target.ip(), &[]) {
            Class::PUBLIC => Class::from_name(&line.class).unwrap_or(Class(0)),
            class => class,
        };
        let standing = match (verdict, reason) {
            (Verdict::ALLOW, Reason::INBOUND) => return seen.inbound = true,
            (Verdict::ALLOW, Reason::OWN_LOOPBACK) => return seen.own_loopback = true,
            (_, Reason::QUARANTINE | Reason::NO_POLICY) => return,
            // The C library connects to port 0 to sort addresses, and sends nothing.
            _ if target.port() == 0 => return,
            _ if class == Class::UNSPECIFIED => return give_up(),
            (_, Reason::SOCKET_TYPE | Reason::IP_OPTIONS) => return give_up(),
            (Verdict::ALLOW, Reason::BROKER) => Standing::Broker,
            (Verdict::ALLOW, Reason::RESOLVER) => Standing::Resolver,
            (Verdict::ALLOW, Reason::ALLOW_RULE) => Standing::Open,
            (_, Reason::DENY_RULE) => Standing::DenyRule,
            _ if class != Class::PUBLIC => Standing::Prohibited(class),
            (Verdict::WOULD_DENY, Reason::NOT_ALLOWED) => Standing::Open,
            _ => Standing::Denied,
        };
        let key = Use { profile, standing, target, protocol };
        let detail = self.uses.add((&line.workload, standing), key, line);
        detail.public = class == Class::PUBLIC;
        if detail.name.is_empty() {
            detail.name = Name::within(&line.name, MAX_COMMENT_BYTES);
        }
    }

    pub fn finish(mut self, log: &Soundness) -> Result<Suggestion> {
        ensure!(
            !self.profiles.is_empty(),
            "cannot suggest a policy: no record names a profile\n\
             help: record some traffic first: enforcer run --audit --log FILE -- COMMAND"
        );
        let (uses, workloads) = (self.uses.top(usize::MAX), self.workloads.top(usize::MAX));
        let mut warnings = log.warnings();
        warnings.extend(uses.warning("destinations"));
        if !warnings.is_empty() {
            warnings.push(
                "the traffic is incomplete, so this policy may deny some that is needed".into(),
            );
        }
        warnings.extend(workloads.warning("workloads"));
        if self.too_many_profiles {
            warnings.push(format!("only {} fit", amount(MAX_PROFILES as u64, "profile")));
        }
        for row in uses.rows {
            self.profiles.entry(row.key.profile.clone()).or_default().uses.push(row);
        }
        for Row { key: (profile, workload), .. } in workloads.rows {
            self.profiles.entry(profile).or_default().workloads.push(workload);
        }
        let text = write::policy(&self.profiles, &mut warnings)?;
        let parsed = policy::parse(text.as_bytes()).map_err(|errors| {
            let errors = errors.render("suggestion", text.as_bytes(), false);
            anyhow!("cannot suggest a policy: no valid one allows what the log shows\n\n{errors}")
        })?;
        for profile in &parsed.policy.profiles {
            policy::compile(&parsed.policy, profile)?;
        }
        Ok(Suggestion { text, warnings })
    }
}
