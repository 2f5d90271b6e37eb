//! Random valid policies, with destinations that probe their edges.
//!
//! A case's prefixes and destinations all grow from a few anchor addresses, so that they nest,
//! coincide and straddle classes far more often than chance would have it. The destinations include
//! metadata and arbitrary public addresses: judge them, and never send to them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use enforcer_common::{Address, Destination, TCP, UDP};
use ipnet::IpNet;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::class::BLOCKS;
use crate::parse;

/// The well-known prefix, and two that a case may declare.
const NAT64: [&str; 3] = ["64:ff9b::", "64:ff9b:1::", "2620:4f:8000:64::"];
const PORTS: &[u16] =
    &[1, 2, 53, 79, 80, 81, 255, 256, 443, 1023, 1024, 32767, 32768, 65534, 65535];

#[derive(Clone, Debug)]
pub struct Case {
    /// A valid policy with one profile, named `p`.
    pub text: String,
    pub destinations: Vec<Destination>,
}

pub fn case() -> impl Strategy<Value = Case> {
    vec(anchor(), 1..4).prop_flat_map(|anchors| {
        let near = near(anchors);
        let net = network(near.clone());
        let endpoints = vec((near.clone(), port()).prop_map(SocketAddr::from), 0..3);
        let lists = (
            proptest::sample::subsequence(&NAT64[1..], 0..=2),
            vec(net.clone(), 0..3),
            prop_oneof![Just(Vec::new()), vec(net.clone(), 1..3)],
            vec(rule(net), 0..12),
            endpoints.clone(),
            endpoints,
        );
        let probes = vec((near, prop_oneof![9 => port(), 1 => Just(0)], protocol()), 24);
        (lists, probes).prop_map(|((nat64, internal, deny, allow, brokers, resolvers), probes)| {
            let text = policy_text([
                ("nat64_prefixes", quoted(nat64.iter().map(|prefix| format!("{prefix}/96")))),
                ("internal_networks", quoted(&internal)),
                ("profiles.p.deny", quoted(&deny)),
                ("profiles.p.allow", allow),
                ("profiles.p.brokers", quoted(&brokers)),
                ("profiles.p.resolvers", quoted(&resolvers)),
            ]);
            let probes =
                probes.into_iter().map(|(ip, port, by)| Destination::new(ip.into(), port, by));
            let endpoints = brokers.iter().chain(&resolvers).flat_map(|at| {
                let translated = SocketAddr::new(translate(NAT64[0], at.ip()), at.port());
                [(*at, TCP), (*at, UDP), (translated, TCP)].map(|(at, by)| Destination::of(at, by))
            });
            Case { text, destinations: probes.chain(endpoints).collect() }
        })
    })
}

/// Writes the lists out, less each entry that would make the policy invalid.
fn policy_text(lists: [(&str, Vec<String>); 6]) -> String {
    let mut text = "version = 1\nprofiles.p.mode = \"enforce\"\n".to_owned();
    for (key, mut entries) in lists {
        entries.retain(|entry| parse(format!("{text}{key} = [{entry}]").as_bytes()).is_ok());
        text += &format!("{key} = [{}]\n", entries.join(", "));
    }
    text
}

fn quoted(entries: impl IntoIterator<Item = impl std::fmt::Display>) -> Vec<String> {
    entries.into_iter().map(|entry| format!("\"{entry}\"")).collect()
}

fn anchor() -> impl Strategy<Value = IpAddr> {
    let edges: Vec<_> =
        BLOCKS.iter().flat_map(|(net, _)| [net.network(), net.broadcast()]).collect();
    prop_oneof![
        4 => select(edges),
        2 => any::<u32>().prop_map(|bits| Ipv4Addr::from_bits(bits).into()),
        1 => any::<u128>().prop_map(|bits| Ipv6Addr::from_bits(1 << 125 | bits >> 3).into()),
    ]
}

/// An anchor, its neighbour, the anchor with one bit flipped, or its NAT64 form.
fn near(anchors: Vec<IpAddr>) -> BoxedStrategy<IpAddr> {
    let step = prop_oneof![4 => Just(0), 1 => Just(1), 1 => Just(-1)];
    let flip = prop_oneof![3 => Just(0), 1 => (0..128).prop_map(|bit| 1_u128 << bit)];
    (select(anchors), step, flip, proptest::option::weighted(0.15, select(&NAT64[..])))
        .prop_map(|(anchor, step, flip, nat64): (_, i32, u128, _)| {
            let address = match anchor {
                IpAddr::V4(v4) => {
                    let flip = if flip == 0 { 0 } else { 1 << (flip.ilog2() % 32) };
                    Ipv4Addr::from_bits(v4.to_bits().wrapping_add_signed(step) ^ flip).into()
                }
                IpAddr::V6(v6) => {
                    Ipv6Addr::from_bits(v6.to_bits().wrapping_add_signed(step.into()) ^ flip).into()
                }
            };
            nat64.map_or(address, |prefix| translate(prefix, address))
        })
        .boxed()
}

fn translate(prefix: &str, address: IpAddr) -> IpAddr {
    let prefix: IpAddr = prefix.parse().expect("an address");
    let mut words = Address::from(prefix);
    words.0[3] = Address::from(address).0[3];
    words.into()
}

/// A prefix of a nearby address, mostly with its host bits left set, and sometimes IPv4-mapped.
fn network(near: BoxedStrategy<IpAddr>) -> BoxedStrategy<String> {
    (near, 0..10, any::<u8>())
        .prop_map(|(address, shape, number)| {
            let most = IpNet::from(address).max_prefix_len();
            let block = BLOCKS.iter().find(|(net, _)| net.contains(&address));
            let length = match (shape, block) {
                (0, _) => 0,
                (1..=2, _) => most,
                (3..=5, Some((net, _))) => (net.prefix_len() + number % 3 - 1).min(most),
                (3..=6, _) => most - number % 9,
                _ => number % (most + 1),
            };
            match address {
                IpAddr::V4(v4) if number % 7 == 0 => format!("::ffff:{v4}/{}", 96 + length),
                _ => format!("{address}/{length}"),
            }
        })
        .boxed()
}

fn port() -> impl Strategy<Value = u16> + Clone {
    prop_oneof![5 => select(PORTS), 1 => 1..=u16::MAX]
}

fn protocol() -> impl Strategy<Value = u8> {
    const SCTP: u8 = 132;
    prop_oneof![12 => Just(TCP), 7 => Just(UDP), 1 => Just(SCTP)]
}

fn rule(network: BoxedStrategy<String>) -> impl Strategy<Value = String> {
    let to = prop_oneof![1 => Just("public".to_owned()), 6 => network];
    let range = prop_oneof![
        port().prop_map(|port| port.to_string()),
        (port(), port()).prop_map(|(a, b)| format!("\"{}-{}\"", a.min(b), a.max(b))),
    ];
    let protocols = select(&["", "", ", protocols = [\"tcp\"]", ", protocols = [\"udp\"]"][..]);
    let label = select(&["", "", ", label = \"a\"", ", label = \"b\""][..]);
    (to, vec(range, 0..4), protocols, label).prop_map(|(to, ports, protocols, label)| {
        let ports = if ports.is_empty() {
            String::new()
        } else {
            format!(", ports = [{}]", ports.join(", "))
        };
        format!("{{ to = \"{to}\"{ports}{protocols}{label} }}")
    })
}
