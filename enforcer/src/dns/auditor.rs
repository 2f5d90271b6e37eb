//! Keeps each workload's DNS state apart and within bounds, and says what is worth a record.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use enforcer_common::Class;
use enforcer_common::event::{Capture, Event};

use super::exchanges::{Exchanges, Question};
use super::history::{Alarm, History, Kind, Naming, Rules};
use super::message::{self, Message};
use super::{SECOND, packet};

/// The most that one workload's names and addresses may take.
pub(super) const HISTORY_BYTES: usize = 4 << 20;
/// The most for all workloads together. Past it, the largest gives way.
pub(super) const TOTAL_BYTES: usize = 24 << 20;
/// An `internal` alarm waits this long, in case the other address family makes it `mixed`.
const HOLD: u64 = SECOND;
const MAX_HELD: usize = 64;

#[derive(Debug)]
pub enum Finding {
    Lookup(Lookup),
    Alarm(Alarm),
}

#[derive(Debug)]
pub struct Lookup {
    /// The query's capture, with the answer's time if there was one.
    pub capture: Capture,
    pub name: Arc<str>,
    pub query_type: String,
    /// `None` if no answer came.
    pub rcode: Option<String>,
    pub cnames: Vec<String>,
    pub answers: Vec<(IpAddr, Class, u32)>,
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Counts {
    pub queries: u64,
    pub answers: u64,
    pub unsolicited: u64,
    pub malformed: u64,
    pub evictions: u64,
}

#[derive(Default)]
pub struct Auditor {
    workloads: HashMap<u64, Workload>,
    bytes: usize,
    findings: Vec<Finding>,
    pub counts: Counts,
}

#[derive(Default)]
struct Workload {
    exchanges: Exchanges,
    history: History,
    held: Vec<Alarm>,
}

impl Workload {
    fn bytes(&self) -> usize {
        1024 + self.exchanges.bytes() + self.history.bytes() + 512 * self.held.len()
    }
}

impl Auditor {
    /// Takes one captured packet.
    pub fn see(&mut self, capture: &Capture, bytes: &[u8], rules: &impl Rules) -> Vec<Finding> {
        let Some(packet) = packet::parse(bytes, capture.outgoing != 0) else {
            self.counts.malformed += 1;
            return Vec::new();
        };
        let mut workload = self.take(capture.workload);
        for bytes in workload.exchanges.messages(capture, &packet) {
            match message::parse(&bytes).filter(|it| it.is_answer == (capture.outgoing == 0)) {
                None => self.counts.malformed += 1,
                Some(answer) if answer.is_answer => {
                    self.answer(&mut workload, capture, packet.remote, answer, rules)
                }
                Some(query) => {
                    self.counts.queries += 1;
                    let evicted = workload.exchanges.ask(
                        Question::of(capture, &query),
                        capture,
                        packet.remote,
                    );
                    self.findings.extend(evicted.map(unanswered));
                }
            }
        }
        self.put(capture.workload, workload);
        while self.bytes > TOTAL_BYTES {
            self.relieve_the_largest();
        }
        std::mem::take(&mut self.findings)
    }

    pub fn naming(&self, event: &Event) -> Option<Naming> {
        self.workloads.get(&event.workload)?.history.naming(event)
    }

    /// What has waited long enough by `now`. `u64::MAX` gives all that is waiting.
    pub fn expire(&mut self, now: u64) -> Vec<Finding> {
        for Workload { exchanges, held, .. } in self.workloads.values_mut() {
            self.findings.extend(exchanges.overdue(now).into_iter().map(unanswered));
            let is_due = |it: &mut Alarm| {
                it.answer.time + HOLD <= now && !exchanges.is_waiting_for(&it.name)
            };
            self.findings.extend(held.extract_if(.., is_due).map(Finding::Alarm));
        }
        self.bytes = self.workloads.values().map(Workload::bytes).sum();
        std::mem::take(&mut self.findings)
    }

    /// Forgets the workloads that have ended, once nothing of theirs is waiting.
    pub fn retain(&mut self, mut is_live: impl FnMut(u64) -> bool) {
        self.workloads
            .retain(|&id, it| is_live(id) || !it.held.is_empty() || it.exchanges.is_waiting());
        self.bytes = self.workloads.values().map(Workload::bytes).sum();
    }

    fn answer(
        &mut self,
        workload: &mut Workload,
        capture: &Capture,
        from: SocketAddr,
        message: Message,
        rules: &impl Rules,
    ) {
        let question = Question::of(capture, &message);
        let Some(query) = workload.exchanges.answer(&question, from) else {
            self.counts.unsolicited += 1;
            return;
        };
        self.counts.answers += 1;
        let (capture, name) = (Capture { time: capture.time, ..query }, question.name);
        let answers: Vec<_> =
            message.addresses.iter().map(|&(it, ttl)| (it, rules.classify(it), ttl)).collect();
        let classes: Vec<_> = answers.iter().map(|&(address, class, _)| (address, class)).collect();
        let alarm = workload.history.learn(&capture, (&name, question.query_type), &classes, rules);
        while workload.history.bytes() > HISTORY_BYTES {
            workload.history.evict();
            self.counts.evictions += 1;
        }
        let public = classes.iter().find(|(_, class)| *class == Class::PUBLIC).map(|it| it.0);
        let was_held = |it: &mut Alarm| public.is_some() && it.name == name;
        let mixed: Vec<_> = workload.held.extract_if(.., was_held).collect();

        self.findings.push(Finding::Lookup(Lookup {
            capture,
            name,
            query_type: message::type_name(question.query_type),
            rcode: Some(message::rcode_name(message.rcode)),
            cnames: message.cnames,
            answers,
        }));
        let upgrade = |held| Finding::Alarm(Alarm { kind: Kind::Mixed, previous: public, ..held });
        self.findings.extend(mixed.into_iter().map(upgrade));
        match alarm {
            Some(alarm) if alarm.kind == Kind::Internal && workload.held.len() < MAX_HELD => {
                workload.held.push(alarm)
            }
            alarm => self.findings.extend(alarm.map(Finding::Alarm)),
        }
    }

    /// Halves the workload that holds the most, so that a small one keeps all that it has.
    fn relieve_the_largest(&mut self) {
        let Some((&id, _)) = self.workloads.iter().max_by_key(|(_, it)| it.bytes()) else {
            return;
        };
        let mut workload = self.take(id);
        self.findings.extend(workload.held.drain(..).map(Finding::Alarm));
        let (history, exchanges) = (workload.history.bytes() / 2, workload.exchanges.bytes() / 2);
        while workload.history.bytes() > history {
            workload.history.evict();
            self.counts.evictions += 1;
        }
        while workload.exchanges.bytes() > exchanges {
            workload.exchanges.evict_stream();
            self.findings.extend(workload.exchanges.evict_query().map(unanswered));
        }
        workload.history.shrink();
        workload.exchanges.shrink();
        self.put(id, workload);
    }

    fn take(&mut self, id: u64) -> Workload {
        self.workloads.remove(&id).inspect(|it| self.bytes -= it.bytes()).unwrap_or_default()
    }

    fn put(&mut self, id: u64, mut workload: Workload) {
        self.counts.evictions += std::mem::take(&mut workload.exchanges.evictions);
        if workload.bytes() > Workload::default().bytes() {
            self.bytes += workload.bytes();
            self.workloads.insert(id, workload);
        }
    }
}

fn unanswered((question, capture): (Question, Capture)) -> Finding {
    Finding::Lookup(Lookup {
        capture,
        name: question.name,
        query_type: message::type_name(question.query_type),
        rcode: None,
        cnames: Vec::new(),
        answers: Vec::new(),
    })
}
