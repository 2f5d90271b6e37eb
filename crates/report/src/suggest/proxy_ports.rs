//! Tells the proxy port of a profile's own broker from the proxies in its `brokers`.
//!
//! A connection to either has the reason `broker`. The own broker's port differs from one start to
//! the next, and must not be suggested. Records come in any order, so a port is judged only once the
//! whole log has been read.

use std::collections::HashMap;

use enforcer_common::Reason;
use records::Via;

use super::runs::MAX_RUNS;
use crate::counters::fingerprint;
use crate::line::Line;
use crate::sites::EPHEMERAL_PORTS;

/// What has one broker: a run, or else a profile on one host.
#[derive(Clone, Copy, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Scope {
    id: u64,
    is_run: bool,
}

#[derive(Default)]
struct Evidence {
    has_own_broker: bool,
    used_its_proxy_port: bool,
    highest_port: Option<u16>,
}

#[derive(Default)]
pub struct ProxyPorts(HashMap<Scope, Evidence>);

impl ProxyPorts {
    /// Takes note of a record. Returns its scope if it could be of a connection to a proxy port.
    pub fn note(&mut self, line: &Line) -> Option<Scope> {
        let connection = line.connection().map(|(connection, _)| connection);
        let to_broker = connection.filter(|connection| connection.reason == Reason::BROKER);
        let target = to_broker.and_then(|connection| connection.target());
        let port = target.filter(|target| target.ip().is_loopback()).map(|target| target.port());
        let has_own_broker = line.request().is_some()
            || line.lookup().is_some()
            || connection.is_some_and(|connection| connection.reason == Reason::REDIRECTED);
        if port.is_none() && !has_own_broker {
            return None;
        }
        let run = line.is_from_run().then(|| line.workload());
        let id = fingerprint((&line.host, line.profile(), run));
        let scope = Scope { id, is_run: run.is_some() };
        if self.0.len() == 2 * MAX_RUNS && !self.0.contains_key(&scope) {
            return None;
        }
        let seen = self.0.entry(scope).or_default();
        seen.has_own_broker |= has_own_broker;
        seen.used_its_proxy_port |= line.request().is_some_and(|asked| asked.via != Via::Redirect);
        seen.highest_port = seen.highest_port.max(port);
        port.map(|_| scope)
    }

    /// A run's broker has one port. A daemon's can have had several, one for each start.
    pub fn is_own(&self, scope: Scope, port: u16) -> bool {
        self.0.get(&scope).is_some_and(|seen| {
            let is_ephemeral = seen.has_own_broker && EPHEMERAL_PORTS.contains(&port);
            match seen.highest_port == Some(port) {
                true => is_ephemeral || seen.used_its_proxy_port,
                false => is_ephemeral && !scope.is_run,
            }
        })
    }
}
