//! Reads what the audit needs from one DNS message, as leniently as any stub resolver does.
//!
//! A strict decoder would let a server hide an address beside a record that it refuses. So nothing
//! here rejects a message for its flags, its classes or a record that has no address, and whatever
//! came before a fault is kept.

use std::collections::BTreeMap;
use std::net::IpAddr;

use hickory_proto::rr::RecordType;

use super::name::{self, Dialect};

const HEADER_BYTES: usize = 12;
const MAX_CNAMES: usize = 32;
/// How many aliases are searched for a chain. Decoding every name of a long answer is slow.
const MAX_ALIASES: usize = 4 * MAX_CNAMES;

const RESPONSE: u16 = 0x8000;
const OPCODE_AND_TRUNCATED: u16 = 0x7a00;
const NXDOMAIN: u16 = 3;
const OPT: u16 = 41;
const IPV4_HINT: u16 = 4;
const IPV6_HINT: u16 = 6;

pub struct Message {
    pub id: u16,
    pub is_answer: bool,
    /// The name and type of its first question, if that can be read.
    pub question: Option<(String, RecordType)>,
    /// The bytes of its questions.
    pub question_section: Vec<u8>,
    pub rcode: u16,
    /// Whether its questions and answers can all be read.
    pub is_whole: bool,
    /// Whether a client ends its look-up on these flags and this code, and does not wait or retry.
    pub is_final: bool,
    pub has_additional_records: bool,
    /// The aliases that lead on from the name, in order.
    pub cnames: Vec<String>,
    /// Each address, with the least time to live of its own record and its aliases'.
    pub addresses: Vec<(IpAddr, u32)>,
}

/// A resource record's fixed fields, and where its parts are in the message.
struct Record {
    owner_at: usize,
    record_type: u16,
    ttl: u32,
    data_at: usize,
    /// This may be past the end of the message.
    end: usize,
}

/// `None` if it is shorter than a header.
pub fn parse(bytes: &[u8]) -> Option<Message> {
    let field = |index: usize| number(bytes, 2 * index);
    let (flags, questions, answers) = (field(1)?, field(2)?, usize::from(field(3)?));
    let (authorities, additional) = (usize::from(field(4)?), usize::from(field(5)?));
    let question = name::text(bytes, HEADER_BYTES).filter(|_| questions > 0).and_then(|name| {
        Some((name, number(bytes, name::end(bytes, HEADER_BYTES, Dialect::Standard)?)?.into()))
    });

    let start = questions_end(bytes, questions, Dialect::Standard);
    let all: Vec<_> =
        records(bytes, start, Dialect::Standard).take(answers + authorities + additional).collect();
    let (section, others) = all.split_at(answers.min(all.len()));
    let (cnames, chain_ttl) =
        question.as_ref().map_or((Vec::new(), u32::MAX), |(name, _)| chain(bytes, name, section));

    // Clients take any address in the section, whoever it is said to belong to.
    let mut found = BTreeMap::new();
    for record in section {
        let addresses = addresses(bytes, record).into_iter().enumerate();
        found.extend(addresses.map(|(index, ip)| ((record.data_at, index, ip), record.ttl)));
    }
    // musl finds the records by rules of its own, and reads only the low byte of each type.
    let musl_start = questions_end(bytes, questions, Dialect::Musl);
    for record in records(bytes, musl_start, Dialect::Musl).take(answers) {
        let record = Record { record_type: record.record_type & 0xff, ..record };
        if matches!((record.record_type, record.end - record.data_at), (1, 4) | (28, 16)) {
            let addresses = addresses(bytes, &record).into_iter();
            found.extend(addresses.map(|ip| ((record.data_at, 0, ip), record.ttl)));
        }
    }

    let edns = others.iter().skip(authorities).find(|record| record.record_type == OPT);
    let rcode = flags & 0xf | edns.map_or(0, |record| (record.ttl >> 24) as u16) << 4;
    let end = section.last().map(|record| record.end).or(start);
    Some(Message {
        id: field(0)?,
        is_answer: flags & RESPONSE != 0,
        is_whole: question.is_some()
            && section.len() == answers
            && end.is_some_and(|end| end <= bytes.len()),
        question,
        question_section: start.map_or_else(Vec::new, |end| bytes[HEADER_BYTES..end].to_vec()),
        rcode,
        is_final: flags & (RESPONSE | OPCODE_AND_TRUNCATED) == RESPONSE
            && matches!(rcode, 0 | NXDOMAIN),
        has_additional_records: additional > 0,
        cnames,
        addresses: found.into_iter().map(|((.., ip), ttl)| (ip, ttl.min(chain_ttl))).collect(),
    })
}

fn array<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn number(bytes: &[u8], at: usize) -> Option<u16> {
    array(bytes, at).map(u16::from_be_bytes)
}

fn questions_end(bytes: &[u8], count: u16, dialect: Dialect) -> Option<usize> {
    let skip = |at, _| Some(name::end(bytes, at, dialect)? + 4).filter(|&end| end <= bytes.len());
    (0..count).try_fold(HEADER_BYTES, skip)
}

/// The records from `start` on, until one has no end to its name or lacks its fixed fields.
fn records(bytes: &[u8], start: Option<usize>, dialect: Dialect) -> impl Iterator<Item = Record> {
    let read = move |owner_at| {
        let at = name::end(bytes, owner_at, dialect)?;
        let (record_type, ttl) = (number(bytes, at)?, u32::from_be_bytes(array(bytes, at + 4)?));
        let (data_at, length) = (at + 10, usize::from(number(bytes, at + 8)?));
        Some(Record { owner_at, record_type, ttl, data_at, end: data_at + length })
    };
    std::iter::successors(start.and_then(read), move |record| read(record.end))
}

/// The aliases that lead on from a name, and their least time to live.
fn chain(bytes: &[u8], name: &str, section: &[Record]) -> (Vec<String>, u32) {
    let aliases = section.iter().filter(|record| RecordType::CNAME == record.record_type.into());
    let spell = |record: &Record| {
        Some((name::text(bytes, record.owner_at)?, name::text(bytes, record.data_at)?, record.ttl))
    };
    let aliases: Vec<_> = aliases.take(MAX_ALIASES).filter_map(spell).collect();
    let (mut chain, mut least_ttl) = (vec![name], u32::MAX);
    while chain.len() <= MAX_CNAMES
        && let Some((_, target, ttl)) =
            aliases.iter().find(|(owner, ..)| chain.last() == Some(&owner.as_str()))
        && !chain.contains(&target.as_str())
    {
        chain.push(target);
        least_ttl = least_ttl.min(*ttl);
    }
    (chain[1..].iter().map(|&name| name.to_owned()).collect(), least_ttl)
}

/// Go and c-ares read an address from the start of its record, even if the length is wrong.
fn addresses(bytes: &[u8], record: &Record) -> Vec<IpAddr> {
    match record.record_type.into() {
        RecordType::A => array::<4>(bytes, record.data_at).map(IpAddr::from).into_iter().collect(),
        RecordType::AAAA => {
            array::<16>(bytes, record.data_at).map(IpAddr::from).into_iter().collect()
        }
        RecordType::HTTPS | RecordType::SVCB => {
            hints(&bytes[record.data_at..record.end.min(bytes.len())])
        }
        _ => Vec::new(),
    }
}

/// A service binding has a priority, a target, and then parameters with a key and a length each.
fn hints(data: &[u8]) -> Vec<IpAddr> {
    let (mut hints, mut next) = (Vec::new(), name::end(data, 2, Dialect::Standard));
    while let Some(at) = next
        && let (Some(key), Some(length)) = (number(data, at), number(data, at + 2))
    {
        let end = at + 4 + usize::from(length);
        let value = &data[at + 4..end.min(data.len())];
        match key {
            IPV4_HINT => hints.extend(value.as_chunks::<4>().0.iter().copied().map(IpAddr::from)),
            IPV6_HINT => hints.extend(value.as_chunks::<16>().0.iter().copied().map(IpAddr::from)),
            _ => {}
        }
        next = Some(end);
    }
    hints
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
