//! The DNS audit finds every address that a strict decoder does, nothing around a private address
//! hides it, and no packet harms another workload. An input is tried as a message and as a packet.
#![cfg_attr(fuzzing, no_main)]

#[expect(dead_code, unused_imports, reason = "records and metrics are not made here")]
#[path = "../../crates/audit/src/dns/mod.rs"]
mod dns;
mod entry;

use std::net::IpAddr;
use std::sync::LazyLock;

use bytemuck::Zeroable;
use enforcer_common::event::Capture;
use enforcer_common::{Class, Destination, UDP};
use etherparse::PacketBuilder;
use hickory_proto::op::{Message, MessageType};
use policy::{Classifier, Policy};

use self::dns::{Auditor, Finding, Lookup, RebindingKind, Rules};
#[cfg(not(fuzzing))]
use self::entry::main;

const CLIENT: ([u8; 4], u16) = ([10, 0, 0, 1], 40_000);
const SERVER: ([u8; 4], u16) = ([10, 0, 0, 2], 53);
const PUBLIC: [u8; 4] = [192, 175, 48, 77];
const PRIVATE: [u8; 4] = [10, 0, 0, 5];
const QUESTION: &[u8] = b"\x04site\x07example\0\0\x01\0\x01";
const A_RECORD: &[u8] = b"\xc0\x0c\0\x01\0\x01\0\0\0\0\0\x04";
const HEADER_BYTES: usize = 12;

static CLASSES: LazyLock<Classifier> = LazyLock::new(|| Classifier::new(&Policy::default()));

struct NoInternalNames;

impl Rules for NoInternalNames {
    fn classify(&self, address: IpAddr) -> Class {
        CLASSES.classify(address, &[])
    }

    fn is_internal(&self, _: &str) -> bool {
        false
    }
}

fn check(input: &[u8]) {
    let mut auditor = Auditor::default();
    let answer = |address: [u8; 4]| message([0x81, 0x80], 1, &[A_RECORD, &address].concat());
    exchange(&mut auditor, 1, &message([1, 0], 0, &[]), &answer(PUBLIC));

    for outgoing in [true, false] {
        see(&mut auditor, 2, outgoing, input);
    }
    assert_strict_addresses_found(&mut auditor, input);
    // Any flags, any count of answers but zero, and anything at all after the private address.
    if let Some((&[first, second, count], rest)) = input.split_first_chunk() {
        let hostile = message([first, second], count.max(1), &[A_RECORD, &PRIVATE, rest].concat());
        let findings = exchange(&mut auditor, 4, &message([1, 0], 0, &[]), &hostile);
        assert_eq!(alarms(&findings).len(), 1, "{findings:?}");
    }

    let findings = exchange(&mut auditor, 1, &message([1, 0], 0, &[]), &answer(PRIVATE));
    assert_eq!(alarms(&findings), [RebindingKind::Flip], "another workload lost its history");
}

fn assert_strict_addresses_found(auditor: &mut Auditor, answer: &[u8]) {
    let Some((header, rest)) = answer.split_first_chunk::<HEADER_BYTES>() else {
        return;
    };
    // The same header and question, but as a query.
    let query = [&header[..2], &[header[2] & 0x7f], &header[3..], rest].concat();
    let findings = exchange(auditor, 3, &query, answer);
    let lookups = findings.iter().filter_map(|finding| match finding {
        Finding::Lookup(lookup) => Some(lookup),
        Finding::Alarm(_) => None,
    });
    let mut found = Vec::new();
    for Lookup { name, cnames, answers, .. } in lookups {
        for name in cnames.iter().map(String::as_str).chain([&**name]) {
            let is_plain = |c: char| c.is_ascii_graphic() && !c.is_ascii_uppercase();
            assert!(name.len() <= 4 * 255 && name.chars().all(is_plain), "{name:?}");
        }
        found.extend(answers.iter().map(|&(address, ..)| address));
    }
    let Ok(strict) = Message::from_vec(answer) else {
        return;
    };
    if strict.metadata.message_type == MessageType::Response && !strict.queries.is_empty() {
        for address in strict.answers.iter().filter_map(|record| record.data.ip_addr()) {
            assert!(found.contains(&address), "{address} is not in {findings:?}");
        }
    }
}

fn message([first, second]: [u8; 2], answers: u8, records: &[u8]) -> Vec<u8> {
    [&[0, 7, first, second, 0, 1, 0, answers, 0, 0, 0, 0], QUESTION, records].concat()
}

/// All that a query and its answer give for a workload, at once or later.
fn exchange(auditor: &mut Auditor, workload: u64, query: &[u8], answer: &[u8]) -> Vec<Finding> {
    auditor.expire(u64::MAX);
    let mut findings = Vec::new();
    for (from, to, payload) in [(CLIENT, SERVER, query), (SERVER, CLIENT, answer)] {
        let (builder, mut packet) = (PacketBuilder::ipv4(from.0, to.0, 64), Vec::new());
        builder.udp(from.1, to.1).write(&mut packet, payload).expect("a payload that fits");
        findings.extend(see(auditor, workload, from == CLIENT, &packet));
    }
    findings.extend(auditor.expire(u64::MAX));
    findings
}

fn see(auditor: &mut Auditor, workload: u64, outgoing: bool, packet: &[u8]) -> Vec<Finding> {
    let server = Destination::of(SERVER.into(), UDP);
    let capture = Capture { workload, server, outgoing: outgoing.into(), ..Capture::zeroed() };
    auditor.see(&capture, packet, &NoInternalNames)
}

fn alarms(findings: &[Finding]) -> Vec<RebindingKind> {
    let kinds = findings.iter().filter_map(|finding| match finding {
        Finding::Alarm(alarm) => Some(alarm.kind),
        Finding::Lookup(_) => None,
    });
    kinds.collect()
}
