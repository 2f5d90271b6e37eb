//! Tells each DNS rebinding as a timeline: what the name was, what it became, and who then tried.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use enforcer_common::{Class, Reason};
use hashlink::LruCache;
use jiff::Timestamp;
use records::{Body, Caller, Connection, Decision};
use serde::Serialize;

use super::counters::{Counters, Listing, Row, fingerprint};
use super::line::Line;
use super::words::{Name, number};

const MAX_INCIDENTS: usize = 4096;
const MAX_STEPS: usize = 16;
const MAX_ANSWERS: usize = 65_536;

#[derive(Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Incident {
    name: Name,
    workload: Name,
    instance: Name,
}

#[derive(Default, Serialize)]
pub struct Timeline {
    steps: Vec<Step>,
    /// The attempts and alarms past [`MAX_STEPS`].
    unlisted: u64,
}

#[derive(PartialEq, Serialize)]
struct Step {
    /// Absent for a public answer whose own record is not at hand.
    time: Option<Timestamp>,
    /// `answer`, a kind of rebinding, a verdict, or `redirected`.
    step: Name,
    address: IpAddr,
    class: Name,
    #[serde(flatten)]
    attempt: Option<Attempt>,
    count: u64,
}

#[derive(PartialEq, Serialize)]
struct Attempt {
    protocol: Name,
    port: u16,
    comm: Name,
    pid: Option<u32>,
    /// Whether the broker decided it, and not the kernel.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    at_broker: bool,
}

pub struct Incidents {
    /// When a workload last had a public address from a name.
    answered: LruCache<u64, Timestamp>,
    /// The names that have raised an alarm in a workload.
    alarmed: LruCache<u64, ()>,
    timelines: Counters<Incident, Timeline>,
}

impl Incidents {
    pub fn new() -> Self {
        Self {
            answered: LruCache::new(MAX_ANSWERS),
            alarmed: LruCache::new(MAX_INCIDENTS),
            timelines: Counters::new(MAX_INCIDENTS),
        }
    }

    pub fn add(&mut self, line: &Line) {
        let answer = |name: &str, address: IpAddr| fingerprint((line.instance(), name, address));
        let incident = |name: &str| fingerprint((line.instance(), name));
        let (time, count) = (Some(line.time), line.count());
        match &line.body {
            Some(Body::Dns(dns)) => {
                for public in dns.answers.iter().filter(|answer| answer.class == Class::PUBLIC) {
                    self.answered.insert(answer(&dns.name, public.address), line.time);
                }
            }
            Some(Body::Rebinding(alarm)) if let Some(address) = alarm.address => {
                self.alarmed.insert(incident(&alarm.name), ());
                let earlier = alarm.previous.map(|address| {
                    let time = self.answered.peek(&answer(&alarm.name, address)).copied();
                    let (step, class) = (Name::new("answer"), Name::new(Class::PUBLIC.name()));
                    Step { time, step, address, class, attempt: None, count: 1 }
                });
                let (step, class) = (Name::new(&alarm.kind), Name::new(&alarm.class));
                let now = Step { time, step, address, class, attempt: None, count };
                let timeline = self.timeline(Name::new(&alarm.name), line);
                earlier.into_iter().chain([now]).for_each(|step| timeline.add(step));
            }
            Some(Body::Request(request))
                if let Decision { name: Some(name), address: Some(address), .. } =
                    &request.decision
                    && let Some(caller) = &request.caller
                    && self.alarmed.contains_key(&incident(name)) =>
            {
                let Decision { verdict, class, .. } = &request.decision;
                let (step, class) = (Name::new(verdict), Name::optional(class));
                let attempt = Some(Attempt::of_request(&request.decision, caller));
                let step = Step { time, step, address: *address, class, attempt, count };
                self.timeline(Name::new(name), line).add(step);
            }
            Some(Body::Connection(connection))
                if let (Some(true), Some(address)) = (connection.rebinding, connection.address)
                    && !line.is_route_check() =>
            {
                let is_redirected = connection.reason == Reason::REDIRECTED;
                let step =
                    Name::new(if is_redirected { "redirected" } else { &connection.verdict });
                let class = Name::optional(&connection.class);
                let attempt = Some(Attempt::of(connection));
                let timeline = self.timeline(Name::optional(&connection.name), line);
                timeline.add(Step { time, step, address, class, attempt, count });
            }
            _ => {}
        }
    }

    fn timeline(&mut self, name: Name, line: &Line) -> &mut Timeline {
        let [workload, instance] = [line.workload(), line.instance()].map(Name::new);
        self.timelines.add(line.workload(), Incident { name, workload, instance }, line)
    }

    pub fn finish(self, top: usize) -> Listing<Incident, Timeline> {
        let mut listing = self.timelines.top(top);
        listing.rows.sort_by_key(|row| row.first);
        listing.rows.iter_mut().for_each(|row| row.value.steps.sort_by_key(|step| step.time));
        listing
    }
}

impl Attempt {
    fn of(connection: &Connection) -> Self {
        let (protocol, comm) = (Name::new(&connection.protocol), Name::optional(&connection.comm));
        let port = connection.port.unwrap_or(0);
        Self { protocol, port, comm, pid: connection.pid, at_broker: false }
    }

    fn of_request(request: &Decision, caller: &Caller) -> Self {
        let protocol = Name::new(request.carries.as_deref().unwrap_or("tcp"));
        let (port, comm) = (request.port.unwrap_or(0), Name::new(&caller.comm));
        Self { protocol, port, comm, pid: Some(caller.pid), at_broker: true }
    }
}

impl Timeline {
    /// Repeated attempts fold into one step. Attempts leave room for alarms, which may come later.
    fn add(&mut self, new: Step) {
        let room = if new.attempt.is_some() { MAX_STEPS - 4 } else { MAX_STEPS };
        let repeats = |old: &&mut Step| {
            old.attempt.is_some()
                && (&old.step, old.address, &old.attempt) == (&new.step, new.address, &new.attempt)
        };
        if let Some(old) = self.steps.iter_mut().find(repeats) {
            (old.count, old.time) = (old.count.saturating_add(new.count), old.time.min(new.time));
        } else if self.steps.len() < room {
            self.steps.push(new);
        } else {
            self.unlisted = self.unlisted.saturating_add(new.count);
        }
    }
}

impl fmt::Display for Listing<Incident, Timeline> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Row { key, value, .. } in &self.rows {
            writeln!(f, "\nDNS rebinding: {} in {}", key.name, key.workload)?;
            for step in &value.steps {
                let time = step.time.map(|time| time.strftime("%F %T%.3f").to_string());
                writeln!(f, "  {:23}  {step}", time.as_deref().unwrap_or("earlier"))?;
            }
            if value.unlisted > 0 {
                writeln!(f, "  and {} more", number(value.unlisted))?;
            }
        }
        match self.unshown {
            0 => Ok(()),
            more => writeln!(f, "\n{} more rebindings; --top N shows them", number(more as u64)),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { step, address, class, .. } = self;
        let Some(Attempt { protocol, port, comm, pid, at_broker }) = &self.attempt else {
            let alarm = if step.verbatim() == Some("answer") { "" } else { ", an alarm: " };
            let kind = if alarm.is_empty() { &Name::default() } else { step };
            return write!(f, "resolved to {address} ({class}){alarm}{kind}");
        };
        let outcome = match step.verbatim() {
            Some("redirected") => "sent to the broker",
            Some("deny") if *at_broker => "refused by the broker",
            Some("would_deny") if *at_broker => "LET THROUGH by audit or learn mode",
            Some("deny") => "denied",
            Some("would_deny") => "LET THROUGH by audit mode",
            _ => "allowed",
        };
        let who = if comm.is_empty() { "a socket".into() } else { comm.to_string() };
        let pid = pid.map(|pid| format!("[{pid}]")).unwrap_or_default();
        write!(f, "{who}{pid} tried {protocol} {}: {outcome}", SocketAddr::new(*address, *port))?;
        if self.count > 1 { write!(f, ", {} times", number(self.count)) } else { Ok(()) }
    }
}
