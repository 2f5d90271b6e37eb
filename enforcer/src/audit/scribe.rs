//! Describes an event in words.

use anyhow::Result;
use enforcer_common::event::Event;
use enforcer_common::{Class, Destination, TCP, UDP};

use super::clock::Clock;
use super::names::{Names, Source};
use super::record::{Body, Connection, Entry, Lost, Process};
use crate::cgroup::Root;
use crate::kernel::Store;

pub struct Scribe {
    names: Names,
}

impl Scribe {
    pub fn new(root: Root) -> Result<Self> {
        Ok(Self { names: Names::new(root)? })
    }

    pub fn describe(&mut self, store: &Store, events: &[Event]) -> Vec<Entry> {
        let clock = Clock::now();
        let entry = |event: &Event| Entry {
            time: clock.at(event.time),
            body: Body::Connection(self.connection(store, event)),
        };
        events.iter().map(entry).collect()
    }

    pub fn lost(count: u64) -> Entry {
        let body = Body::Lost(Lost { count, reason: "buffer_full" });
        Entry { time: jiff::Timestamp::now(), body }
    }

    fn connection(&mut self, store: &Store, event: &Event) -> Connection {
        let &Event { anchor, workload, cgroup, revision, destination, decision, .. } = event;
        let labels = &self.names.revision(store, revision).labels;
        let target = (destination.protocol != 0).then(|| destination.socket_address());
        let comm = event.comm.split(|&byte| byte == 0).next().unwrap_or_default();
        Connection {
            verdict: event.verdict.name(),
            reason: decision.reason.name(),
            class: (decision.class != Class(0)).then(|| decision.class.name()),
            rule: policy::rule_name(&decision, &destination, labels),
            protocol: protocol(&destination),
            address: target.map(|target| target.ip()),
            port: target.map(|target| target.port()),
            count: 1,
            origin: self.names.origin(store, Source { anchor, workload, cgroup, revision }),
            process: (event.pid != 0).then(|| Process {
                pid: event.pid,
                uid: event.uid,
                comm: String::from_utf8_lossy(comm).into_owned(),
            }),
        }
    }
}

fn protocol(destination: &Destination) -> &'static str {
    match destination.protocol {
        TCP => "tcp",
        UDP => "udp",
        _ if destination.address.0 != [0; 4] => "other",
        _ => match i32::from(destination.port) {
            libc::IPPROTO_ICMP | libc::IPPROTO_ICMPV6 => "icmp",
            libc::IPPROTO_SCTP => "sctp",
            libc::IPPROTO_UDPLITE => "udplite",
            libc::IPPROTO_TCP | libc::IPPROTO_UDP | libc::IPPROTO_RAW => "raw",
            _ => "other",
        },
    }
}
