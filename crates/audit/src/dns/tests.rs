//! Seeded properties of the reassembly and the audit, and the bounds on their memory.

mod damage;
mod limits;

use std::net::{IpAddr, Ipv4Addr};

use bytemuck::Zeroable;
use enforcer_common::event::{Capture, Event};
use enforcer_common::{Class, Destination, UDP};
use etherparse::PacketBuilder;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};

use super::auditor::TOTAL_BYTES;
use super::packet::Segment;
use super::stream::Stream;
use super::workload::HISTORY_BYTES;
use super::{Auditor, Finding, RebindingKind, Rules, SECOND};

const CLIENT: [u8; 4] = [10, 0, 0, 1];
const SERVER: [u8; 4] = [10, 0, 0, 2];
const PUBLIC: [u8; 4] = [192, 175, 48, 77];
const PRIVATE: [u8; 4] = [10, 0, 0, 5];

struct Site(policy::Classifier);

impl Rules for Site {
    fn classify(&self, address: IpAddr) -> Class {
        self.0.classify(address, &[])
    }

    fn is_internal(&self, name: &str) -> bool {
        name.ends_with(".corp")
    }
}

struct Bench {
    auditor: Auditor,
    site: Site,
    now: u64,
    /// Those of the packets to come.
    anchor: u64,
    socket: u64,
}

/// A query for the name's A records, or with addresses, its answer.
fn message(name: &str, answer: Option<&[[u8; 4]]>) -> Vec<u8> {
    let addresses = answer.unwrap_or_default();
    let flags = if answer.is_some() { 0x81 } else { 1 };
    let mut bytes = vec![0, 7, flags, 0, 0, 1, 0, addresses.len() as u8, 0, 0, 0, 0];
    for label in name.split('.') {
        bytes.push(label.len() as u8);
        bytes.extend(label.bytes());
    }
    bytes.extend([0, 0, 1, 0, 1]);
    for address in addresses {
        bytes.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4]);
        bytes.extend(address);
    }
    bytes
}

fn framed(messages: &[Vec<u8>]) -> Vec<u8> {
    messages
        .iter()
        .flat_map(|message| [&(message.len() as u16).to_be_bytes()[..], message].concat())
        .collect()
}

/// A UDP packet, or with a segment, a TCP one.
fn packet(outgoing: bool, tcp: Option<Segment>, payload: &[u8]) -> Vec<u8> {
    let (from, to) =
        if outgoing { ((CLIENT, 9), (SERVER, 53)) } else { ((SERVER, 53), (CLIENT, 9)) };
    let (ip, mut bytes) = (PacketBuilder::ipv4(from.0, to.0, 64), Vec::new());
    match tcp.map(|segment| (segment.opens, segment.sequence)) {
        None => ip.udp(from.1, to.1).write(&mut bytes, payload),
        Some((true, at)) => ip.tcp(from.1, to.1, at, 1).syn().write(&mut bytes, payload),
        Some((false, at)) => ip.tcp(from.1, to.1, at, 1).write(&mut bytes, payload),
    }
    .unwrap();
    bytes
}

/// Cuts a stream into overlapping segments, and gives them in another order, after the SYN.
fn scrambled<'a>(
    stream: &'a [u8],
    start: u32,
    cuts: &[(Index, u8, u16)],
) -> Vec<(Segment, &'a [u8])> {
    let mut starts: Vec<_> =
        cuts.iter().map(|cut| (cut.0.index(stream.len()), cut.1, cut.2)).collect();
    starts.push((0, 0, 1 << 15));
    starts.sort_unstable();
    let ends = starts.iter().skip(1).map(|start| start.0).chain([stream.len()]);
    let mut pieces: Vec<_> = starts.iter().zip(ends).collect();
    pieces.sort_by_key(|(start, _)| start.2);
    let segment = |(&(from, overlap, _), to): (&(usize, u8, u16), usize)| {
        let sequence = start.wrapping_add(1 + from as u32);
        (
            Segment { sequence, opens: false },
            &stream[from..stream.len().min(to + usize::from(overlap))],
        )
    };
    let syn = (Segment { sequence: start, opens: true }, &[][..]);
    [syn].into_iter().chain(pieces.into_iter().map(segment)).collect()
}

impl Bench {
    fn new() -> Self {
        let site = Site(policy::Classifier::new(&policy::Policy::default()));
        Self { auditor: Auditor::default(), site, now: SECOND, anchor: 0, socket: 0 }
    }

    fn see(&mut self, workload: u64, outgoing: bool, packet: &[u8]) -> Vec<Finding> {
        let server = Destination::of((SERVER, 53).into(), UDP);
        let capture = Capture {
            time: self.now,
            anchor: self.anchor,
            workload,
            socket: self.socket,
            server,
            outgoing: outgoing.into(),
            ..Capture::zeroed()
        };
        self.auditor.see(&capture, packet, &self.site)
    }

    fn resolve(&mut self, workload: u64, name: &str, addresses: &[[u8; 4]]) -> Vec<Finding> {
        self.see(workload, true, &packet(true, None, &message(name, None)));
        self.see(workload, false, &packet(false, None, &message(name, Some(addresses))))
    }

    /// The alarms that an answer raises, at once or a little later.
    fn alarms(&mut self, name: &str, addresses: &[[u8; 4]]) -> Vec<RebindingKind> {
        let mut findings = self.resolve(1, name, addresses);
        self.now += 2 * SECOND;
        findings.extend(self.auditor.expire(self.now));
        kinds(&findings)
    }

    fn name_of(&self, workload: u64, address: [u8; 4]) -> Option<String> {
        let destination = Destination::of((address, 80).into(), UDP);
        let event = Event { workload, destination, ..Event::zeroed() };
        self.auditor.naming(&event).map(|naming| naming.name.to_string())
    }
}

fn kinds(findings: &[Finding]) -> Vec<RebindingKind> {
    let kind = |finding: &Finding| {
        if let Finding::Alarm(alarm) = finding { Some(alarm.kind) } else { None }
    };
    findings.iter().filter_map(kind).collect()
}

fn cuts() -> impl Strategy<Value = Vec<(Index, u8, u16)>> {
    vec((any::<Index>(), 0..8_u8, any::<u16>()), 0..24)
}

fn starts() -> impl Strategy<Value = u32> {
    prop_oneof![any::<u32>(), u32::MAX - 300.., (1 << 31) - 300..1_u32 << 31]
}

proptest! {
    #![proptest_config(Config { cases: 1000, rng_seed: RngSeed::Fixed(53), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_stream_gives_its_messages_however_it_is_split_and_reordered(
        messages in vec(vec(any::<u8>(), 0..200), 1..6), start in starts(), cuts in cuts(),
    ) {
        let (bytes, mut stream) = (framed(&messages), Stream::default());
        let segments = scrambled(&bytes, start, &cuts);
        let got: Vec<_> = segments.into_iter().flat_map(|(segment, payload)| stream.add(segment, payload)).collect();
        prop_assert_eq!(got, messages);
        prop_assert_eq!(stream.bytes(), 0);
    }

    #[test]
    fn a_flip_is_found_however_its_answer_is_split(start in starts(), cuts in cuts()) {
        let mut bench = Bench::new();
        bench.resolve(1, "a.test", &[PUBLIC]);
        let mut findings = Vec::new();
        for (outgoing, answer) in [(true, None), (false, Some(&[PRIVATE][..]))] {
            let bytes = framed(&[message("b.corp", answer), message("A.Test", answer)]);
            for (segment, payload) in scrambled(&bytes, start, &cuts) {
                findings.extend(bench.see(1, outgoing, &packet(outgoing, Some(segment), payload)));
            }
        }
        prop_assert_eq!(kinds(&findings), [RebindingKind::Flip]);
        prop_assert_eq!(bench.name_of(1, PRIVATE), Some("a.test".into()));
    }

    #[test]
    fn corrupt_packets_harm_no_other_workload(
        packets in vec((any::<bool>(), any::<Option<(u32, bool)>>(), vec(any::<(Index, u8)>(), 0..4), any::<Option<Index>>()), 1..40),
    ) {
        let mut bench = Bench::new();
        bench.resolve(1, "a.test", &[PUBLIC]);
        for (outgoing, tcp, changes, length) in packets {
            let payload = message("a.test", (!outgoing).then_some(&[PRIVATE, PUBLIC]));
            let segment = tcp.map(|(sequence, opens)| Segment { sequence: sequence % 200, opens });
            let payload = if tcp.is_some() { framed(&[payload]) } else { payload };
            let mut bytes = packet(outgoing, segment, &payload);
            for (at, byte) in changes {
                *at.get_mut(&mut bytes) = byte;
            }
            bytes.truncate(length.map_or(usize::MAX, |length| length.index(bytes.len())));
            bench.see(2, outgoing, &bytes);
        }
        bench.auditor.expire(u64::MAX);
        let counts = bench.auditor.counts;
        prop_assert!(counts.answers <= counts.queries);
        prop_assert_eq!(bench.name_of(1, PRIVATE), None);
        prop_assert_eq!(bench.alarms("a.test", &[PRIVATE]), [RebindingKind::Flip]);
    }
}

#[test]
fn one_incident_gives_one_alarm_and_a_later_one_gives_another() {
    let mut bench = Bench::new();
    let answers = [PUBLIC, PRIVATE, PUBLIC, PRIVATE, [127, 0, 0, 1]];
    let alarms: Vec<_> =
        answers.iter().flat_map(|answer| bench.alarms("a.test", &[*answer])).collect();
    assert_eq!(alarms, [RebindingKind::Flip]);
    bench.now += 600 * SECOND;
    assert_eq!(bench.alarms("a.test", &[PRIVATE]), [RebindingKind::Flip]);
    assert_eq!(bench.alarms("b.test", &[PUBLIC, PRIVATE]), [RebindingKind::Mixed]);
    assert_eq!(bench.alarms("c.test", &[PRIVATE]), [RebindingKind::Internal]);
    assert_eq!(bench.alarms("d.corp", &[PRIVATE]), []);
}

/// Resolves distinct names to distinct addresses, and gives the most memory that this took.
fn flood(bench: &mut Bench, workloads: u64, names: u32) -> usize {
    let measured = allocation_counter::measure(|| {
        for number in 0..names {
            let address = Ipv4Addr::from_bits(0x0b00_0000 + number).octets();
            bench.resolve(
                2 + u64::from(number) % workloads,
                &format!("n{number}.flood.test"),
                &[address],
            );
        }
    });
    measured.bytes_max as usize
}

#[test]
fn a_million_names_stay_under_the_cap_and_erase_no_other_history() {
    let mut bench = Bench::new();
    bench.resolve(1, "a.test", &[PUBLIC]);
    let bytes = flood(&mut bench, 1, 1_000_000);
    assert!(bytes < HISTORY_BYTES, "{bytes}");
    assert_eq!(bench.auditor.counts.answers, 1_000_001);
    assert!(bench.auditor.counts.evictions > 1_900_000);
    assert_eq!(bench.alarms("a.test", &[PRIVATE]), [RebindingKind::Flip]);
}

#[test]
fn many_floods_together_stay_under_the_total_and_spare_a_small_workload() {
    let mut bench = Bench::new();
    bench.resolve(1, "a.test", &[PUBLIC]);
    let bytes = flood(&mut bench, 40, 150_000);
    assert!(bytes < TOTAL_BYTES && bench.auditor.counts.evictions > 0, "{bytes}");
    assert_eq!(bench.alarms("a.test", &[PRIVATE]), [RebindingKind::Flip]);
}
