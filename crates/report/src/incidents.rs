//! Tells each DNS rebinding as a timeline: what the name was, what it became, and who then tried.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use hashlink::LruCache;
use jiff::Timestamp;
use serde::Serialize;

use super::line::{Kind, Line};
use super::tally::{Listing, Row, Tally, fingerprint};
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
    /// `answer`, a kind of rebinding, or a verdict.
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
}

pub struct Incidents {
    /// When a workload last had a public address from a name.
    answered: LruCache<u64, Timestamp>,
    timelines: Tally<Incident, Timeline>,
}

impl Incidents {
    pub fn new() -> Self {
        Self { answered: LruCache::new(MAX_ANSWERS), timelines: Tally::new(MAX_INCIDENTS) }
    }

    pub fn add(&mut self, line: &Line) {
        let answer = |address: IpAddr| fingerprint((&line.instance, &line.name, address));
        for public in line.answers.iter().filter(|it| it.class == "public") {
            self.answered.insert(answer(public.address), line.time);
        }
        let (step, attempt) = match (line.kind, line.verdict()) {
            (Kind::Rebinding, _) => (&*line.alarm, None),
            (_, Some(verdict)) if line.rebinding => (verdict.name(), Some(Attempt::of(line))),
            _ => return,
        };
        let Some(address) = line.address else {
            return;
        };
        let [name, workload, instance] =
            [&line.name, &line.workload, &line.instance].map(|it| Name::new(it));
        let timeline =
            self.timelines.add(&line.workload, Incident { name, workload, instance }, line);
        if let Some(address) = line.previous {
            let time = self.answered.peek(&answer(address)).copied();
            let (step, class) = (Name::new("answer"), Name::new("public"));
            timeline.add(Step { time, step, address, class, attempt: None, count: 1 });
        }
        let (time, step, class) = (Some(line.time), Name::new(step), Name::new(&line.class));
        timeline.add(Step { time, step, address, class, attempt, count: line.count });
    }

    pub fn finish(self, top: usize) -> Listing<Incident, Timeline> {
        let mut listing = self.timelines.top(top);
        listing.rows.sort_by_key(|row| row.first);
        listing.rows.iter_mut().for_each(|row| row.value.steps.sort_by_key(|step| step.time));
        listing
    }
}

impl Attempt {
    fn of(line: &Line) -> Self {
        let (protocol, comm) = (Name::new(&line.protocol), Name::new(&line.comm));
        Self { protocol, port: line.port.unwrap_or(0), comm, pid: line.pid }
    }
}

impl Timeline {
    /// Repeated attempts fold into one step. Attempts leave room for alarms, which may come later.
    fn add(&mut self, new: Step) {
        let room = if new.attempt.is_some() { MAX_STEPS - 4 } else { MAX_STEPS };
        let repeats = |it: &&mut Step| {
            it.attempt.is_some()
                && (&it.step, it.address, &it.attempt) == (&new.step, new.address, &new.attempt)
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
        let Some(Attempt { protocol, port, comm, pid }) = &self.attempt else {
            let alarm = if step.verbatim() == Some("answer") { "" } else { ", an alarm: " };
            let kind = if alarm.is_empty() { &Name::default() } else { step };
            return write!(f, "resolved to {address} ({class}){alarm}{kind}");
        };
        let outcome = match step.verbatim() {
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
