//! `--suggest`: the smallest policy that allows the traffic in a log.
//!
//! It opens an address, port and protocol only if the log shows them allowed, or shows a public
//! address let through by audit mode for want of a rule. Everything else that was tried is a
//! comment. What a workload reached through its profile's broker, or by a name that the log has,
//! becomes `allow_hosts`, and what that broker did itself is left out. The text is parsed and
//! compiled before anyone sees it.

mod cgroups;
mod host_rules;
mod hosts;
mod named;
mod proxy_ports;
mod rules;
mod runs;
mod write;

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Result, anyhow, ensure};
use enforcer_common::{Class, Reason, TCP, Verdict};
use policy::{Classifier, Policy};

use self::hosts::{Lookup, SiteUse};
use self::proxy_ports::{ProxyPorts, Scope};
use self::runs::{MAX_RUNS, RunId, Runs};
use super::completeness::Completeness;
use super::counters::{Counters, Row};
use super::line::Line;
use super::words::{Name, amount};

/// These keep the result within a policy's own limits.
const MAX_USES: usize = 32_768;
const MAX_SITES: usize = 4096;
const MAX_WORKLOADS: usize = 4096;
const MAX_PROFILES: usize = 1024;
/// A DNS name at its longest.
const MAX_COMMENT_BYTES: usize = 253;

/// How the suggestion lists a destination.
#[derive(Clone, Copy, Eq, Hash, Ord, PartialEq, PartialOrd)]
enum Treatment {
    Broker,
    Resolver,
    /// An address rule allowed it.
    Open,
    /// It is public, and audit mode let it through.
    Audited,
    /// As `Audited`, for UDP that a client can do without.
    BesideTcp,
    Prohibited(Class),
    DenyRule,
    /// It was stopped, so it is no part of the traffic.
    Denied,
}

#[derive(Eq, Hash, Ord, PartialEq, PartialOrd)]
struct Use {
    profile: Name,
    treatment: Treatment,
    target: SocketAddr,
    protocol: u8,
    /// The name that gave the address, or empty.
    name: Name,
    /// The run, if it takes the rest of its records to tell the command's traffic from the broker's.
    pending: Option<RunId>,
    /// Set if it could be the proxy port of the profile's own broker.
    proxy_port: Option<Scope>,
}

#[derive(Default)]
struct Detail {
    public: bool,
}

/// Activity that has no destination to list.
#[derive(Default)]
struct Activity {
    own_loopback: bool,
    inbound: bool,
    /// Attempts that no policy can allow.
    unallowable: u64,
}

#[derive(Default)]
struct RecordedProfile {
    under_run: bool,
    outside_run: bool,
    activity: Activity,
    uses: Vec<Row<Use, Detail>>,
    requests: Vec<Row<SiteUse>>,
    /// The connections that are no longer in `uses`, since their names stand for them.
    named_attempts: Vec<Row<SiteUse>>,
    lookups: Vec<Row<Lookup>>,
    /// Those that no broker answered.
    observed_lookups: Vec<Row<Lookup>>,
    used_an_upstream: bool,
    workloads: Vec<Name>,
}

pub struct Traffic {
    classes: Classifier,
    profiles: BTreeMap<Name, RecordedProfile>,
    too_many_profiles: bool,
    runs: Runs,
    proxy_ports: ProxyPorts,
    uses: Counters<Use, Detail>,
    requests: Counters<SiteUse>,
    lookups: Counters<Lookup>,
    observed_lookups: Counters<Lookup>,
    /// By profile and path.
    workloads: Counters<(Name, Name)>,
}

pub struct Suggestion {
    pub text: String,
    pub warnings: Vec<String>,
}

impl Default for Traffic {
    fn default() -> Self {
        Self::new()
    }
}

impl Traffic {
    pub fn new() -> Self {
        Self {
            classes: Classifier::new(&Policy::default()),
            profiles: BTreeMap::new(),
            too_many_profiles: false,
            runs: Runs::default(),
            proxy_ports: ProxyPorts::default(),
            uses: Counters::new(MAX_USES),
            requests: Counters::new(MAX_SITES),
            lookups: Counters::new(MAX_SITES),
            observed_lookups: Counters::new(MAX_SITES),
            workloads: Counters::new(MAX_WORKLOADS),
        }
    }

    pub fn add(&mut self, line: &Line) {
        // A workload that sent nothing needs its profile too, or nothing would cover it.
        if line.profile().is_empty() || line.is_about_a_broker() {
            return;
        }
        let profile = Name::new(line.profile());
        if self.profiles.len() == MAX_PROFILES && !self.profiles.contains_key(&profile) {
            return self.too_many_profiles = true;
        }
        let seen = self.profiles.entry(profile.clone()).or_default();
        seen.used_an_upstream |= hosts::went_through_an_upstream(line);
        let (run, activity) = if line.is_from_run() {
            let Some((id, run)) = self.runs.note(line).filter(|_| !line.has_broker_account())
            else {
                return;
            };
            (Some(id), &mut run.activity)
        } else {
            seen.outside_run = true;
            if !line.workload().is_empty() {
                self.workloads.add(&profile, (profile.clone(), Name::new(line.workload())), line);
            }
            (None, &mut seen.activity)
        };
        let proxy_port = self.proxy_ports.note(line);
        if let Some(request) = SiteUse::of(line, &self.classes) {
            self.requests.add((line.workload(), request.outcome), request, line);
        }
        if let Some(lookup) = Lookup::of(line, &self.classes) {
            let lookups = if line.lookup().is_some() {
                &mut self.lookups
            } else {
                &mut self.observed_lookups
            };
            lookups.add((line.workload(), lookup.outcome), lookup, line);
        }
        let Some((connection, verdict)) = line.connection().filter(|_| !line.is_route_check())
        else {
            return;
        };
        let Some(reason) = connection.reason.known() else {
            return;
        };
        let mut give_up =
            || activity.unallowable = activity.unallowable.saturating_add(line.count());
        let Some((asked, protocol)) = line.endpoint() else {
            return give_up();
        };
        let target = SocketAddr::new(self.classes.judged_as(asked.ip()), asked.port());
        // Only the record knows the site's own addresses. An address is public if both the record
        // and the built-in classes say so.
        let class = match self.classes.classify(target.ip(), &[]) {
            Class::PUBLIC => connection.known_class().unwrap_or(Class(0)),
            class => class,
        };
        let treatment = match (verdict, reason) {
            (Verdict::ALLOW, Reason::INBOUND) => return activity.inbound = true,
            (Verdict::ALLOW, Reason::OWN_LOOPBACK) => return activity.own_loopback = true,
            (_, Reason::QUARANTINE | Reason::NO_POLICY) => return,
            // It never went to this address. The broker's record of it has the name.
            (_, Reason::REDIRECTED) => return,
            // The C library connects to port 0 to sort addresses, and sends nothing.
            _ if target.port() == 0 => return,
            _ if class == Class::UNSPECIFIED => return give_up(),
            (_, Reason::SOCKET_TYPE | Reason::IP_OPTIONS) => return give_up(),
            // A broker is opened for TCP, so a datagram is no evidence for one.
            (Verdict::ALLOW, Reason::BROKER) if protocol == TCP => Treatment::Broker,
            (Verdict::ALLOW, Reason::RESOLVER) => Treatment::Resolver,
            (Verdict::ALLOW, Reason::ALLOW_RULE) => Treatment::Open,
            (_, Reason::DENY_RULE) => Treatment::DenyRule,
            _ if class != Class::PUBLIC => Treatment::Prohibited(class),
            (Verdict::WOULD_DENY, Reason::NOT_ALLOWED) => Treatment::Audited,
            _ => Treatment::Denied,
        };
        let pending = run.filter(|_| connection.uid.is_none());
        let name = Name::within(connection.name.as_deref().unwrap_or_default(), MAX_COMMENT_BYTES);
        let key = Use { profile, treatment, target, protocol, name, pending, proxy_port };
        self.uses.add((line.workload(), treatment), key, line).public = class == Class::PUBLIC;
    }

    pub fn finish(mut self, log: &Completeness) -> Result<Suggestion> {
        for run in self.runs.commands() {
            let RecordedProfile { under_run, activity, .. } =
                self.profiles.entry(run.profile.clone()).or_default();
            *under_run = true;
            activity.own_loopback |= run.activity.own_loopback;
            activity.inbound |= run.activity.inbound;
            activity.unallowable = activity.unallowable.saturating_add(run.activity.unallowable);
        }
        self.profiles.retain(|_, seen| seen.under_run || seen.outside_run);
        ensure!(
            !self.profiles.is_empty(),
            "cannot suggest a policy: no record names a profile\n\
             help: record some traffic first: enforcer run --audit --log FILE -- COMMAND"
        );
        let (uses, workloads) = (self.uses.top(usize::MAX), self.workloads.top(usize::MAX));
        let (requests, lookups) = (self.requests.top(usize::MAX), self.lookups.top(usize::MAX));
        let mut warnings = log.warnings();
        warnings.extend(uses.warning("destinations"));
        warnings.extend(requests.warning("sites"));
        warnings.extend(lookups.warning("names"));
        if self.runs.capped {
            warnings.push(format!("only {} fit", amount(MAX_RUNS as u64, "run")));
        }
        if !warnings.is_empty() {
            warnings.push(
                "the traffic is incomplete, so this policy may deny some that is needed".into(),
            );
        }
        warnings.extend(workloads.warning("workloads"));
        if self.too_many_profiles {
            warnings.push(format!("only {} fit", amount(MAX_PROFILES as u64, "profile")));
        }
        let is_needed = |key: &Use| {
            key.pending.is_none_or(|run| self.runs.is_command(run))
                && !key.proxy_port.is_some_and(|at| self.proxy_ports.is_own(at, key.target.port()))
        };
        for row in uses.rows.into_iter().filter(|row| is_needed(&row.key)) {
            self.profiles.entry(row.key.profile.clone()).or_default().uses.push(row);
        }
        for row in requests.rows {
            self.profiles.entry(row.key.profile.clone()).or_default().requests.push(row);
        }
        for row in lookups.rows {
            self.profiles.entry(row.key.profile.clone()).or_default().lookups.push(row);
        }
        for row in self.observed_lookups.top(usize::MAX).rows {
            // These can be all that is left of the broker of an earlier release.
            if let Some(seen) = self.profiles.get_mut(&row.key.profile) {
                seen.observed_lookups.push(row);
            }
        }
        for Row { key: (profile, workload), .. } in workloads.rows {
            self.profiles.entry(profile).or_default().workloads.push(workload);
        }
        self.profiles.values_mut().for_each(named::restate);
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
