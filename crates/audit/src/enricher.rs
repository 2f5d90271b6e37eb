//! Describes the kernel's events, and the DNS audit's findings, as records.

use enforcer_common::Class;
use enforcer_common::event::Event;

use super::clock::Clock;
use super::names::{Names, Source};
use crate::dns::{Alarm, Lookup, Naming};
use records::{Answer, Body, Connection, Dns, Entry, Loss, Protocol, Rebinding};

const MAX_ANSWERS: usize = 64;

pub struct Enricher {
    names: Names,
}

impl Enricher {
    pub fn new(names: Names) -> Self {
        Self { names }
    }

    pub fn tidy(&mut self) {
        self.names.forget_the_idle();
    }

    pub fn lost(&mut self, reason: Loss, weight: (u64, u64), source: Source) -> Entry {
        let origin = self.names.origin(Source { cgroup: source.workload, ..source });
        Entry::lost(reason, weight, Some(origin))
    }

    pub fn lookup(&mut self, lookup: Lookup, clock: Clock) -> Entry {
        let Lookup { capture, name, query_type, rcode, cnames, mut answers } = lookup;
        if answers.len() > MAX_ANSWERS {
            answers.sort_by_key(|(_, class, _)| *class == Class::PUBLIC);
        }
        let answer =
            |&(address, class, ttl): &(_, Class, _)| Answer { address, class: class.into(), ttl };
        let dns = Dns {
            name,
            query_type,
            rcode,
            verdict: None,
            reason: None,
            message: None,
            rule: None,
            comm: None,
            resolver: Some(capture.server.socket_address()),
            cnames,
            answers: answers.iter().take(MAX_ANSWERS).map(answer).collect(),
            origin: self.names.origin((&capture).into()),
            pid: (capture.pid != 0).then_some(capture.pid),
        };
        Entry {
            time: clock.at(capture.time),
            workload: capture.workload,
            body: Body::Dns(dns.into()),
        }
    }

    pub fn alarm(&mut self, alarm: Alarm, clock: Clock) -> Entry {
        let Alarm { answer, name, kind, address, class, previous } = alarm;
        let origin = self.names.origin((&answer).into());
        let alarm = Rebinding {
            name,
            kind: kind.into(),
            address: Some(address),
            class: class.into(),
            previous,
            origin,
        };
        Entry {
            time: clock.at(answer.time),
            workload: answer.workload,
            body: Body::Rebinding(alarm.into()),
        }
    }

    pub fn origin(&mut self, source: Source) -> std::sync::Arc<records::Origin> {
        self.names.origin(source)
    }

    pub fn profile(&mut self, revision: u64) -> String {
        self.names.revision(revision).profile.clone()
    }

    pub fn connection(
        &mut self,
        event: &Event,
        naming: Option<Naming>,
        count: u64,
        clock: Clock,
    ) -> Entry {
        let &Event { workload, destination, decision, .. } = event;
        let labels = &self.names.revision(event.revision).labels;
        let target = (destination.protocol != 0).then(|| destination.socket_address());
        let comm = event.comm.split(|&byte| byte == 0).next().unwrap_or_default();
        let has_process = event.pid != 0;
        let connection = Connection {
            verdict: event.verdict.into(),
            reason: decision.reason.into(),
            class: (decision.class != Class(0)).then(|| decision.class.into()),
            rule: policy::rule_name(&decision, &destination, labels),
            protocol: Protocol::of(&destination).into(),
            address: target.map(|target| target.ip()),
            port: target.map(|target| target.port()),
            rebinding: naming.as_ref().and_then(|naming| naming.rebinding.then_some(true)),
            name: naming.map(|naming| naming.name),
            route_check: (event.route_check != 0).then_some(true),
            count,
            origin: self.names.origin(event.into()),
            pid: has_process.then_some(event.pid),
            uid: has_process.then_some(event.uid),
            comm: has_process.then(|| String::from_utf8_lossy(comm).into_owned()),
        };
        Entry { time: clock.at(event.time), workload, body: Body::Connection(connection) }
    }
}
