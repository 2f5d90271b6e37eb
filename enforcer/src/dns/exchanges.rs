//! Pairs one workload's answers with its queries. An answer counts only if it comes to the socket
//! that asked, from where the query went, with the same id and question.

use std::net::SocketAddr;
use std::sync::Arc;

use enforcer_common::event::Capture;
use hashlink::LinkedHashMap;
use hickory_proto::rr::RecordType;

use super::SECOND;
use super::message::Message;
use super::packet::Packet;
use super::stream::Stream;

/// After this, a query is reported as unanswered. It can still be answered for as long as it is kept.
const PATIENCE: u64 = 10 * SECOND;
const MAX_QUERIES: usize = 1024;
const MAX_STREAMS: usize = 256;
const MAX_STREAM_BYTES: usize = 512 << 10;

#[derive(Clone, Eq, Hash, PartialEq)]
pub struct Question {
    socket: u64,
    id: u16,
    pub name: Arc<str>,
    pub query_type: RecordType,
}

pub struct Query {
    pub sent: Capture,
    /// Where its packets went, after any rewrite. A client may try several servers with one id.
    servers: Vec<SocketAddr>,
    reported: bool,
}

#[derive(Default)]
pub struct Exchanges {
    queries: LinkedHashMap<Question, Query>,
    query_bytes: usize,
    streams: LinkedHashMap<(u64, bool), Stream>,
    stream_bytes: usize,
    pub evictions: u64,
}

impl Question {
    pub fn of(capture: &Capture, message: &Message) -> Self {
        let (name, query_type) = (message.name.as_str().into(), message.query_type);
        Self { socket: capture.socket, id: message.id, name, query_type }
    }

    fn bytes(&self) -> usize {
        512 + self.name.len()
    }
}

impl Exchanges {
    /// The DNS messages that a packet completes.
    pub fn messages(&mut self, capture: &Capture, packet: &Packet<'_>) -> Vec<Vec<u8>> {
        let Some(segment) = packet.tcp else {
            return vec![packet.payload.to_vec()];
        };
        let key = (capture.socket, capture.outgoing != 0);
        let mut stream = self.streams.remove(&key).unwrap_or_default();
        self.stream_bytes -= stream.bytes();
        let messages = stream.add(segment, packet.payload);
        self.stream_bytes += stream.bytes();
        self.streams.insert(key, stream);
        while self.streams.len() > MAX_STREAMS || self.stream_bytes > MAX_STREAM_BYTES {
            self.evict_stream();
        }
        messages
    }

    /// Returns a query that had to make way, if it was never reported.
    pub fn ask(
        &mut self,
        question: Question,
        sent: &Capture,
        to: SocketAddr,
    ) -> Option<(Question, Capture)> {
        let mut servers = self.remove(&question).map_or_else(Vec::new, |it| it.servers);
        // NAT makes a reply come from the address that was asked for. A connect hook does not.
        servers.splice(..0, [to, sent.server.socket_address()]);
        servers.truncate(6);
        self.query_bytes += question.bytes();
        self.queries.insert(question, Query { sent: *sent, servers, reported: false });
        (self.queries.len() > MAX_QUERIES).then(|| self.evict_query()).flatten()
    }

    /// The query that this answers.
    pub fn answer(&mut self, question: &Question, from: SocketAddr) -> Option<Capture> {
        self.queries.get(question).filter(|query| query.servers.contains(&from))?;
        self.remove(question).map(|query| query.sent)
    }

    pub fn is_waiting(&self) -> bool {
        self.queries.back().is_some_and(|(_, query)| !query.reported)
    }

    pub fn is_waiting_for(&self, name: &str) -> bool {
        self.queries.iter().any(|(question, query)| !query.reported && *question.name == *name)
    }

    /// The queries that have waited too long by `now`, each given once.
    pub fn overdue(&mut self, now: u64) -> Vec<(Question, Capture)> {
        let waiting = self.queries.iter_mut().take_while(|(_, it)| it.sent.time + PATIENCE <= now);
        let fresh = waiting.filter_map(|(question, query)| {
            (!std::mem::replace(&mut query.reported, true)).then(|| (question.clone(), query.sent))
        });
        fresh.collect()
    }

    pub fn bytes(&self) -> usize {
        self.query_bytes + self.stream_bytes + 256 * self.streams.len()
    }

    pub fn evict_query(&mut self) -> Option<(Question, Capture)> {
        let question = self.queries.front()?.0.clone();
        let query = self.remove(&question).filter(|query| !query.reported)?;
        self.evictions += 1;
        Some((question, query.sent))
    }

    pub fn evict_stream(&mut self) {
        let bytes = self.streams.pop_front().map_or(0, |(_, stream)| stream.bytes());
        self.stream_bytes -= bytes;
        // One with nothing half read has lost nothing. Most belong to closed connections.
        self.evictions += u64::from(bytes > 0);
    }

    pub fn shrink(&mut self) {
        self.queries.shrink_to_fit();
        self.streams.shrink_to_fit();
    }

    fn remove(&mut self, question: &Question) -> Option<Query> {
        self.queries.remove(question).inspect(|_| self.query_bytes -= question.bytes())
    }
}
