//! The way by name, beside HAProxy and dnsmasq. The proxy has one core, and its client and site the other.

pub mod client;
mod contender;
pub mod memory;
pub mod site;

use std::time::{Duration, Instant};

use self::client::Load;
use self::contender::{Contender, Kind, Round};
use crate::figures::{Summary, table, turns};

/// Two processes and a scheduler take part in each figure, so these vary more than the filters' do.
const SET_UPS: usize = 40;
/// In each set-up.
const ROUNDS: usize = 8;
const KINDS: [Kind; 5] = [
    Kind::Direct,
    Kind::Peers,
    Kind::Ours { rules: 10, workloads: 1 },
    Kind::Ours { rules: 100_000, workloads: 1 },
    Kind::Ours { rules: 10, workloads: 1000 },
];
const PEERS: usize = 1;

#[derive(Clone, Copy, PartialEq)]
enum Figure {
    Wall,
    Tail,
    Processor,
}

/// Each row's title, its load and figure, and how many of its units make a second.
const ROWS: [(&str, Load, Figure, f64); 12] = [
    ("a new tunnel: µs", Load::Tunnel, Figure::Wall, 1e6),
    ("a new tunnel: processor µs", Load::Tunnel, Figure::Processor, 1e6),
    ("bulk: ms a GiB", Load::Bulk, Figure::Wall, 1e3),
    ("bulk: processor ms a GiB", Load::Bulk, Figure::Processor, 1e3),
    ("a round trip: µs", Load::RoundTrip, Figure::Wall, 1e6),
    ("a round trip: µs at the 99th percentile", Load::RoundTrip, Figure::Tail, 1e6),
    ("a round trip: processor µs", Load::RoundTrip, Figure::Processor, 1e6),
    ("a request with a secret: µs", Load::Request, Figure::Wall, 1e6),
    ("a request with a secret: processor µs", Load::Request, Figure::Processor, 1e6),
    ("a streamed event: µs", Load::Event, Figure::Wall, 1e6),
    ("a cached look-up: µs", Load::LookUp, Figure::Wall, 1e6),
    ("a cached look-up: processor µs", Load::LookUp, Figure::Processor, 1e6),
];

pub fn beside_peers() -> String {
    let mut measured = Load::ALL.map(|_| KINDS.map(|_| Vec::<Round>::new()));
    for _ in 0..SET_UPS {
        let mut contenders = KINDS.map(Contender::start);
        for load in Load::ALL {
            for round in 0..ROUNDS {
                for index in turns(KINDS.len(), round) {
                    measured[load as usize][index].push(contenders[index].time(load));
                }
            }
        }
        // Each lab returns the thread to the one before it.
        contenders.into_iter().rev().for_each(Contender::finish);
    }
    let row = |(title, load, figure, units): (&str, Load, Figure, f64)| {
        let all = &measured[load as usize];
        let of = |(own, peer): (&Round, &Round)| match figure {
            Figure::Wall => own.wall,
            Figure::Tail => own.tail,
            // The redirect runs in the client's own system calls.
            Figure::Processor => own.proxy + (own.ends - peer.ends).max(0.0),
        };
        let [direct, peers, ours, rules, workloads] = all
            .each_ref()
            .map(|rounds| Vec::from_iter(rounds.iter().zip(&all[PEERS]).map(|it| units * of(it))));
        let time =
            |rounds: &[f64]| format!("{:.1}", Summary::of_set_ups(SET_UPS, rounds.to_vec()).value);
        let ratio = |(own, base): (&Vec<f64>, &Vec<f64>)| {
            Summary::of_set_ups(SET_UPS, own.iter().zip(base).map(|(own, base)| own / base))
        };
        let ratios = [(&ours, &peers), (&rules, &ours), (&workloads, &ours)];
        let direct = if figure == Figure::Processor { String::new() } else { time(&direct) };
        let cells = [title.to_owned(), direct, time(&peers), time(&ours)].into_iter();
        cells.chain(ratios.map(|pair| ratio(pair).to_string())).collect()
    };
    let head = [
        "by name",
        "no proxy",
        "peer",
        "enforcer",
        "ratio",
        "100,000 host rules",
        "1,000 workloads",
    ];
    table(&head, ROWS.map(row))
}

/// Keeps one load going through the broker, or through the peers, so that `perf` can watch.
pub fn repeat(load: Load, is_ours: bool, length: Duration) {
    let mut contender = Contender::start(KINDS[PEERS + usize::from(is_ours)]);
    let started = Instant::now();
    while started.elapsed() < length {
        println!("{:?}", contender.time(load));
    }
    contender.finish();
}
