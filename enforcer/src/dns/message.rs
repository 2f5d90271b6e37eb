//! Reads what the audit needs from one DNS message.

use std::net::IpAddr;

use hickory_proto::op::{self, MessageType};
use hickory_proto::rr::rdata::svcb::{SVCB, SvcParamValue};
use hickory_proto::rr::{Name, RData, Record, RecordType};

const MAX_CNAMES: usize = 32;

pub struct Message {
    pub id: u16,
    pub is_answer: bool,
    pub name: String,
    pub query_type: RecordType,
    pub rcode: u16,
    /// The aliases that lead on from the name, in order.
    pub cnames: Vec<String>,
    /// Each address, with how long the whole way to it may be cached.
    pub addresses: Vec<(IpAddr, u32)>,
}

pub fn parse(bytes: &[u8]) -> Option<Message> {
    let message = op::Message::from_vec(bytes).ok()?;
    let question = message.queries.first()?;
    let (mut chain, mut ttl) = (vec![&question.name], u32::MAX);
    while chain.len() <= MAX_CNAMES
        && let Some((target, alias_ttl)) =
            message.answers.iter().find_map(|it| alias(it, chain.last()?))
        && !chain.contains(&target)
    {
        chain.push(target);
        ttl = ttl.min(alias_ttl);
    }
    // Some clients take any address in the section, whoever it is said to belong to.
    let addresses = message.answers.iter().flat_map(|record| {
        addresses(&record.data).into_iter().map(|address| (address, ttl.min(record.ttl)))
    });
    Some(Message {
        id: message.metadata.id,
        is_answer: message.metadata.message_type == MessageType::Response,
        name: text(&question.name),
        query_type: question.query_type,
        rcode: message.metadata.response_code.into(),
        cnames: chain[1..].iter().map(|name| text(name)).collect(),
        addresses: addresses.collect(),
    })
}

fn alias<'a>(record: &'a Record, of: &Name) -> Option<(&'a Name, u32)> {
    match &record.data {
        RData::CNAME(target) if record.name == *of => Some((&target.0, record.ttl)),
        _ => None,
    }
}

fn addresses(data: &RData) -> Vec<IpAddr> {
    let hints = |binding: &SVCB| {
        let of = |(_, value): &(_, SvcParamValue)| match value {
            SvcParamValue::Ipv4Hint(hint) => hint.0.iter().map(|it| IpAddr::from(it.0)).collect(),
            SvcParamValue::Ipv6Hint(hint) => hint.0.iter().map(|it| IpAddr::from(it.0)).collect(),
            _ => Vec::new(),
        };
        binding.svc_params.iter().flat_map(of).collect()
    };
    match data {
        RData::A(address) => vec![address.0.into()],
        RData::AAAA(address) => vec![address.0.into()],
        RData::HTTPS(https) => hints(&https.0),
        RData::SVCB(binding) => hints(binding),
        _ => Vec::new(),
    }
}

/// In lower case, with no final dot. Any byte that a host name cannot have is written `\DDD`, a dot
/// inside a label too, so that no name can pass for a subdomain of another.
fn text(name: &Name) -> String {
    let mut text = String::with_capacity(name.len());
    for label in name.iter() {
        if !text.is_empty() {
            text.push('.');
        }
        for &byte in label {
            if byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'*') {
                text.push(byte.to_ascii_lowercase().into());
            } else {
                text += &format!("\\{byte:03}");
            }
        }
    }
    if text.is_empty() { ".".into() } else { text }
}

pub fn rcode_name(rcode: u16) -> String {
    const NAMES: [&str; 6] = ["NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED"];
    NAMES.get(usize::from(rcode)).map_or_else(|| format!("RCODE{rcode}"), |&name| name.into())
}

pub fn type_name(query_type: RecordType) -> String {
    match query_type {
        RecordType::Unknown(code) => format!("TYPE{code}"),
        known => known.to_string(),
    }
}
