//! Pairs one workload's answers with its queries. An answer counts only if it comes to the socket
//! that asked, from where the query went, with the same id.
//!
//! A query stays open until it has an answer that every client takes. Otherwise a server could
//! send one that the client ignores, and then the one that it uses.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock};

use enforcer_common::Class;
use enforcer_common::event::Capture;
use hashlink::LinkedHashMap;
use hickory_proto::rr::RecordType;

use super::SECOND;
use super::message::Message;
use super::packet::Packet;
use super::stream::Stream;

/// After this, a query is reported as unanswered. It can still be answered until it is evicted.
pub const ANSWER_TIMEOUT: u64 = 10 * SECOND;
/// How long a query that has had an answer stays open for another: glibc's longest timeout.
const SECOND_ANSWER_TIMEOUT: u64 = 30 * SECOND;
pub(super) const MAX_QUERIES: usize = 1024;
pub(super) const MAX_STREAMS: usize = 256;
pub(super) const MAX_STREAM_BYTES: usize = 512 << 10;

#[derive(Clone, Eq, Hash, PartialEq)]
pub struct Question {
    socket: u64,
    id: u16,
    pub name: Arc<str>,
    pub query_type: RecordType,
}

struct Query {
    sent: Capture,
    /// Where its packets went, after any rewrite. A client may try several servers with one id.
    servers: Vec<SocketAddr>,
    /// A digest of its questions, which a conclusive answer repeats to the byte. With EDNS there is
    /// none, since a client may then ignore an answer for its cookie.
    echo: Option<u64>,
    answered: bool,
    /// Whether it has a record, with an answer or as unanswered.
    reported: bool,
    stray: Option<Stray>,
}

/// A prohibited address, from a datagram that had a query's id but not its question. Of the usual
/// clients only musl takes it, so it is believed only if no conclusive answer comes.
#[derive(Clone, Copy)]
pub struct Stray {
    pub time: u64,
    pub address: IpAddr,
    pub class: Class,
    pub is_internal_name: bool,
}

/// A query for which the wait is over.
pub struct Expired {
    pub question: Question,
    pub sent: Capture,
    /// Whether it has no record yet.
    pub is_unreported: bool,
    pub stray: Option<Stray>,
}

/// The query that a message answers.
pub struct Pairing {
    pub question: Question,
    pub repeats_question: bool,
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
    pub fn of(capture: &Capture, message: &Message) -> Option<Self> {
        let (name, query_type) = message.question.as_ref()?;
        let (name, query_type) = (name.as_str().into(), *query_type);
        Some(Self { socket: capture.socket, id: message.id, name, query_type })
    }

    fn bytes(&self) -> usize {
        640 + self.name.len()
    }
}

impl Query {
    fn expire(&mut self, question: &Question) -> Option<Expired> {
        let (is_unreported, stray) = (!self.reported, self.stray.take());
        self.reported = true;
        (is_unreported || stray.is_some()).then(|| Expired {
            question: question.clone(),
            sent: self.sent,
            is_unreported,
            stray,
        })
    }
}

/// The hash is keyed, so that a server cannot find other questions with the same digest.
fn digest(message: &Message) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEY.hash_one(&message.question_section)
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

    /// Returns the query that was evicted to make room, if it still needs a record.
    pub fn ask(
        &mut self,
        question: Question,
        message: &Message,
        sent: &Capture,
        to: SocketAddr,
    ) -> Option<Expired> {
        let earlier = self.remove(&question);
        let (mut servers, stray) =
            earlier.map_or((Vec::new(), None), |query| (query.servers, query.stray));
        // NAT makes a reply come from the address that was asked for. A connect hook does not.
        servers.splice(..0, [to, sent.server.socket_address()]);
        servers.truncate(6);
        let echo = (!message.has_additional_records).then(|| digest(message));
        let query = Query { sent: *sent, servers, echo, answered: false, reported: false, stray };
        self.query_bytes += question.bytes();
        self.queries.insert(question, query);
        (self.queries.len() > MAX_QUERIES).then(|| self.evict_query()).flatten()
    }

    /// The open query with the message's question, or else the latest with its id.
    pub fn pair(&self, capture: &Capture, message: &Message, from: SocketAddr) -> Option<Pairing> {
        let went_there = |query: &Query| query.servers.contains(&from);
        let repeated = Question::of(capture, message);
        if let Some(question) =
            repeated.filter(|question| self.queries.get(question).is_some_and(went_there))
        {
            return Some(Pairing { question, repeats_question: true });
        }
        let (question, _) = self.queries.iter().rfind(|(question, query)| {
            (question.socket, question.id) == (capture.socket, message.id) && went_there(query)
        })?;
        Some(Pairing { question: question.clone(), repeats_question: false })
    }

    /// Notes an answer to a query. Gives the query's capture, and whether this was its first answer.
    pub fn answer(&mut self, question: &Question, message: &Message) -> Option<(Capture, bool)> {
        let query = self.queries.get_mut(question)?;
        let outcome = (query.sent, !query.answered);
        (query.answered, query.reported) = (true, true);
        if message.is_whole && message.is_final && query.echo == Some(digest(message)) {
            self.remove(question);
        }
        Some(outcome)
    }

    pub fn note_stray(&mut self, question: &Question, stray: Stray) {
        if let Some(query) = self.queries.get_mut(question) {
            query.stray.get_or_insert(stray);
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.queries.values().any(|query| !query.reported || query.stray.is_some())
    }

    pub fn is_waiting_for(&self, name: &str) -> bool {
        self.queries.iter().any(|(question, query)| !query.reported && *question.name == *name)
    }

    /// The queries that have waited too long by `now`, each given once.
    pub fn overdue(&mut self, now: u64) -> Vec<Expired> {
        let (mut expired, mut closed) = (Vec::new(), Vec::new());
        for (question, query) in &mut self.queries {
            if now < query.sent.time + ANSWER_TIMEOUT {
                break;
            }
            expired.extend(query.expire(question));
            if query.answered && query.sent.time + SECOND_ANSWER_TIMEOUT <= now {
                closed.push(question.clone());
            }
        }
        for question in closed {
            self.remove(&question);
        }
        expired
    }

    pub fn bytes(&self) -> usize {
        self.query_bytes + self.stream_bytes + 256 * self.streams.len()
    }

    /// Evicts a query that already has its record in preference to one that is still waiting.
    pub fn evict_query(&mut self) -> Option<Expired> {
        let reported = self.queries.iter().find(|(_, query)| query.reported);
        let question = reported.or(self.queries.front())?.0.clone();
        let expired = self.remove(&question)?.expire(&question)?;
        self.evictions += u64::from(expired.is_unreported);
        Some(expired)
    }

    pub fn evict_stream(&mut self) {
        let bytes = self.streams.pop_front().map_or(0, |(_, stream)| stream.bytes());
        self.stream_bytes -= bytes;
        // Dropping a stream with no partial message loses nothing. Most such streams are closed.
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
