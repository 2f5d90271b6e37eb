//! A DNS server's records, and how it answers a query from them.

use std::net::IpAddr;

use hickory_proto::op::{Edns, Message, ResponseCode};
use hickory_proto::rr::rdata::svcb::{IpHint, SVCB, SvcParamKey, SvcParamValue};
use hickory_proto::rr::rdata::{CNAME, HTTPS};
use hickory_proto::rr::{Name, RData, Record, RecordType};

use crate::Protocol;

const ENCODED_SUFFIX: &str = ".spelt.test";

/// A name that leads to `address` in any scripted zone. Each `serial` gives another.
pub fn spelling(serial: usize, address: IpAddr) -> String {
    format!(
        "n{serial}.a{}z{ENCODED_SUFFIX}",
        address.to_string().replace('.', "-").replace(':', "_")
    )
}

fn encoded_address(name: &Name) -> Option<IpAddr> {
    let name = name.to_ascii();
    let (_, label) = name.strip_suffix('.')?.strip_suffix(ENCODED_SUFFIX)?.split_once(".a")?;
    label.strip_suffix('z')?.replace('-', ".").replace('_', ":").parse().ok()
}

/// An absolute name, from labels of any bytes with dots between them.
pub(super) fn name(text: &str) -> Name {
    Name::from_labels(text.split('.').map(str::as_bytes)).expect("a name of a legal length")
}

/// A set of records. Any other name does not exist.
#[derive(Clone, Default)]
#[must_use]
pub struct Zone(pub(super) Vec<Record>, Option<Tampering>);

/// Makes the messages to send in place of an answer.
pub type Tampering = fn(Vec<u8>) -> Vec<Vec<u8>>;

impl Zone {
    /// One name with these addresses, and the time to live that an attacker would choose: none.
    pub fn of(name: &str, addresses: &[IpAddr]) -> Self {
        Self::default().host(name, 0, addresses)
    }

    pub fn host(self, name: &str, ttl: u32, addresses: &[IpAddr]) -> Self {
        addresses.iter().fold(self, |zone, &address| zone.with(name, ttl, address.into()))
    }

    pub fn alias(self, from: &str, ttl: u32, to: &str) -> Self {
        self.with(from, ttl, RData::CNAME(CNAME(name(to))))
    }

    /// An HTTPS record with these addresses as its hints.
    pub fn hints(self, name: &str, ttl: u32, addresses: &[IpAddr]) -> Self {
        let (mut v4, mut v6) = (Vec::new(), Vec::new());
        for address in addresses {
            match *address {
                IpAddr::V4(address) => v4.push(address.into()),
                IpAddr::V6(address) => v6.push(address.into()),
            }
        }
        let hints = [
            (!v4.is_empty())
                .then_some((SvcParamKey::Ipv4Hint, SvcParamValue::Ipv4Hint(IpHint(v4)))),
            (!v6.is_empty())
                .then_some((SvcParamKey::Ipv6Hint, SvcParamValue::Ipv6Hint(IpHint(v6)))),
        ];
        let binding = SVCB::new(1, Name::root(), hints.into_iter().flatten().collect());
        self.with(name, ttl, RData::HTTPS(HTTPS(binding)))
    }

    /// Has a scripted server tamper with each answer that holds a record.
    pub fn tampered(self, tampering: Tampering) -> Self {
        Self(self.0, Some(tampering))
    }

    /// What a scripted server sends for one of this zone's answers.
    pub(super) fn messages(&self, answer: Vec<u8>) -> Vec<Vec<u8>> {
        match self.1 {
            Some(tamper) if answer[6..8] != [0, 0] => tamper(answer),
            _ => vec![answer],
        }
    }

    fn with(mut self, owner: &str, ttl: u32, data: RData) -> Self {
        self.0.push(Record::from_rdata(name(owner), ttl, data));
        self
    }

    /// The answer to a query. Over UDP, one that the client has no room for is truncated.
    pub fn answer(&self, query: &[u8], protocol: Protocol) -> Vec<u8> {
        let query = Message::from_vec(query).expect("a well-formed query");
        let question = query.queries.first().expect("a question");
        let mut answer = Message::response(query.metadata.id, query.metadata.op_code);
        answer.metadata.recursion_desired = query.metadata.recursion_desired;
        answer.metadata.recursion_available = true;
        answer.add_query(question.clone());
        if query.edns.is_some() {
            answer.set_edns(Edns::new());
        }
        match self.lookup(&question.name, question.query_type) {
            Some(records) => answer.answers = records,
            None => answer.metadata.response_code = ResponseCode::NXDomain,
        }
        let encode = |message: &Message| message.to_vec().expect("encode an answer");
        let whole = encode(&answer);
        let fits = protocol == Protocol::Tcp || whole.len() <= query.max_payload().into();
        if fits { whole } else { encode(&answer.truncate()) }
    }

    /// Follows aliases. A loop of aliases is written out once, and left for the client to detect.
    fn lookup(&self, name: &Name, wanted: RecordType) -> Option<Vec<Record>> {
        let mut found = Vec::new();
        let mut owner = name;
        while let Some(record) = self.0.iter().find(|record| record.name == *owner)
            && let RData::CNAME(target) = &record.data
            && !found.contains(record)
        {
            found.push(record.clone());
            owner = target;
        }
        let made_up = encoded_address(name)
            .map(|address| Record::from_rdata(name.clone(), 0, address.into()));
        let mut owned =
            self.0.iter().chain(&made_up).filter(|record| record.name == *owner).peekable();
        owned.peek()?;
        found.extend(owned.filter(|record| record.record_type() == wanted).cloned());
        Some(found)
    }
}
