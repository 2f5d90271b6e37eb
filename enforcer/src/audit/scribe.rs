//! Describes an event in words.

use std::sync::Arc;

use anyhow::Result;
use enforcer_common::event::Event;
use enforcer_common::{Class, Destination, TCP, UDP};

use super::clock::Clock;
use super::names::{Names, Source};
use super::record::{Body, Connection, Entry, Loss, Process};
use crate::cgroup::Root;
use crate::kernel::Store;

pub struct Scribe {
    store: Arc<Store>,
    names: Names,
}

impl Scribe {
    pub fn new(store: Arc<Store>, root: Root) -> Result<Self> {
        Ok(Self { store, names: Names::new(root)? })
    }

    pub fn lost(&mut self, reason: Loss, weight: (u64, u64), source: Source) -> Entry {
        let origin = self.names.origin(&self.store, Source { cgroup: source.workload, ..source });
        Entry::lost(reason, weight, Some(origin))
    }

    pub fn connection(&mut self, event: &Event, count: u64, clock: Clock) -> Entry {
        let &Event { workload, destination, decision, .. } = event;
        let labels = &self.names.revision(&self.store, event.revision).labels;
        let target = (destination.protocol != 0).then(|| destination.socket_address());
        let comm = event.comm.split(|&byte| byte == 0).next().unwrap_or_default();
        let connection = Connection {
            verdict: event.verdict.name(),
            reason: decision.reason.name(),
            class: (decision.class != Class(0)).then(|| decision.class.name()),
            rule: policy::rule_name(&decision, &destination, labels),
            protocol: protocol(&destination),
            address: target.map(|target| target.ip()),
            port: target.map(|target| target.port()),
            count,
            origin: self.names.origin(&self.store, event.into()),
            process: (event.pid != 0).then(|| Process {
                pid: event.pid,
                uid: event.uid,
                comm: String::from_utf8_lossy(comm).into_owned(),
            }),
        };
        Entry { time: clock.at(event.time), workload, body: Body::Connection(connection) }
    }
}

pub fn protocol(destination: &Destination) -> &'static str {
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
