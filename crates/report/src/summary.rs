//! Gathers the default report. Each section is a field here and a function in `view`.
//!
//! The totals and the trend are exact whatever the tables had to drop.

use std::collections::HashMap;

use enforcer_common::Verdict;
use jiff::Timestamp;
use serde::Serialize;

use super::incidents::{Incident, Incidents, Timeline};
use super::line::{Kind, Line, Target};
use super::soundness::Soundness;
use super::tally::{Listing, Tally};
use super::trend::{Counts, Series, Trend};
use super::words::Name;

const MANY: usize = 32_768;
const FEW: usize = 4096;
/// The policy events of ordinary operation.
const ROUTINE: [&str; 3] = ["loaded", "workload_gained", "workload_lost"];

#[derive(Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Workload {
    pub workload: Name,
    pub profile: Name,
    pub host: Name,
}

#[derive(Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Cause {
    pub verdict: &'static str,
    pub reason: Name,
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub class: Name,
}

/// One of the workloads behind a cause, so that a rare cause can be traced.
#[derive(Default, Serialize)]
pub struct Example {
    pub example_workload: Name,
}

/// Attempts that differ only in time and process id.
#[derive(Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Attempt {
    #[serde(flatten)]
    pub target: Target,
    pub reason: Name,
    pub workload: Name,
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub comm: Name,
}

impl Attempt {
    pub fn of(line: &Line, reason: &str) -> Self {
        let (workload, comm) = (Name::new(&line.workload), Name::new(&line.comm));
        Self { target: line.target(), reason: Name::new(reason), workload, comm }
    }

    /// Each class takes its own turn, so that a scan cannot hide one try at a metadata service.
    pub fn count_in(self, tally: &mut Tally<Self>, line: &Line) {
        tally.add((&line.workload, &line.class), self, line);
    }
}

#[derive(Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Event {
    pub event: Name,
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub workload: Name,
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub message: Name,
}

/// What was asked of the broker.
#[derive(Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Visit {
    pub verdict: &'static str,
    pub reason: Name,
    pub method: Name,
    pub name: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    pub tenant: Name,
    pub instance: Name,
    /// Filled in at the end, if the log has that instance's own records.
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub workload: Name,
}

pub struct Summary {
    requests: Tally<Visit>,
    /// Each instance's workload.
    instances: HashMap<String, Name>,
    span: Option<(Timestamp, Timestamp)>,
    totals: Counts,
    trend: Trend,
    events: Tally<Event>,
    incidents: Incidents,
    workloads: Tally<Workload, Counts>,
    destinations: Tally<Target, Counts>,
    causes: Tally<Cause, Example>,
    denied: Tally<Attempt>,
    would_deny: Tally<Attempt>,
}

/// What `--json` prints. It may gain fields, and never loses one.
#[derive(Serialize)]
pub struct Report {
    pub first: Option<Timestamp>,
    pub last: Option<Timestamp>,
    pub totals: Counts,
    pub log: Soundness,
    pub events: Listing<Event>,
    pub rebindings: Listing<Incident, Timeline>,
    pub workloads: Listing<Workload, Counts>,
    pub destinations: Listing<Target, Counts>,
    pub requests: Listing<Visit>,
    pub causes: Listing<Cause, Example>,
    pub denied: Listing<Attempt>,
    pub would_deny: Listing<Attempt>,
    pub trend: Series,
}

impl Summary {
    pub fn new() -> Self {
        Self {
            requests: Tally::new(MANY),
            instances: HashMap::new(),
            span: None,
            totals: Counts::default(),
            trend: Trend::new(),
            events: Tally::new(FEW),
            incidents: Incidents::new(),
            workloads: Tally::new(MANY),
            destinations: Tally::new(MANY),
            causes: Tally::new(FEW),
            denied: Tally::new(MANY),
            would_deny: Tally::new(MANY),
        }
    }

    pub fn add(&mut self, line: &Line) {
        let (first, last) = self.span.unwrap_or((line.time, line.time));
        self.span = Some((first.min(line.time), last.max(line.time)));
        self.incidents.add(line);
        match line.kind {
            Kind::Connection | Kind::Lost => self.decisions(line),
            Kind::Request => {
                let verdict = line.request_verdict().map_or("", Verdict::name);
                let [reason, method, tenant, instance, workload] =
                    [&line.reason, &line.method, &line.tenant, &line.instance, &line.workload]
                        .map(|it| Name::new(it));
                let visit = Visit {
                    verdict,
                    reason,
                    method,
                    name: Name::new(line.subject()),
                    port: line.port,
                    tenant,
                    instance,
                    workload,
                };
                self.requests.add((&line.tenant, verdict), visit, line);
            }
            Kind::Policy if !ROUTINE.contains(&&*line.event) => {
                let [event, workload, message] =
                    [&line.event, &line.workload, &line.message].map(|it| Name::new(it));
                self.events.add(&line.event, Event { event, workload, message }, line);
            }
            Kind::Policy | Kind::Dns | Kind::Rebinding | Kind::Other => {}
        }
    }

    fn decisions(&mut self, line: &Line) {
        let counts = Counts::of(line);
        self.totals.add(counts);
        self.trend.add(line.time, counts);
        if !line.workload.is_empty() {
            let [workload, profile, host] =
                [&line.workload, &line.profile, &line.host].map(|it| Name::new(it));
            let key = Workload { workload, profile, host };
            self.workloads.add(&line.profile, key, line).add(counts);
        }
        if line.reason == "broker"
            && line.instance.len() <= 64
            && self.instances.len() < MANY
            && !self.instances.contains_key(&*line.instance)
        {
            self.instances.insert(line.instance.to_string(), Name::new(&line.workload));
        }
        let Some(verdict) = line.verdict() else {
            return;
        };
        if line.address.is_some() {
            self.destinations.add(&line.workload, line.target(), line).add(counts);
        }
        let denials = match verdict {
            Verdict::DENY => &mut self.denied,
            Verdict::WOULD_DENY => &mut self.would_deny,
            _ => return,
        };
        Attempt::of(line, &line.reason).count_in(denials, line);
        let (reason, class) = (Name::new(&line.reason), Name::new(&line.class));
        let example = self.causes.add((), Cause { verdict: verdict.name(), reason, class }, line);
        if example.example_workload.is_empty() {
            example.example_workload = Name::new(&line.workload);
        }
    }

    pub fn finish(self, log: Soundness, top: usize) -> Report {
        let mut requests = self.requests.top(top);
        for visit in
            requests.rows.iter_mut().map(|row| &mut row.key).filter(|it| it.workload.is_empty())
        {
            if let Some(workload) = visit.instance.verbatim().and_then(|it| self.instances.get(it))
            {
                visit.workload = workload.clone();
            }
        }
        Report {
            requests,
            first: self.span.map(|(first, _)| first),
            last: self.span.map(|(_, last)| last),
            totals: self.totals,
            log,
            events: self.events.top(top),
            rebindings: self.incidents.finish(top),
            workloads: self.workloads.top(top),
            destinations: self.destinations.top(top),
            // The rare ones matter most, and the kernel has only so many.
            causes: self.causes.top(top.max(64)),
            denied: self.denied.top(top),
            would_deny: self.would_deny.top(top),
            trend: self.trend.series(),
        }
    }
}
