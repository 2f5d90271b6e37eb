//! A policy file is refused with a message that is safe to print, or means what the reference
//! evaluator says. Its size does not change its meaning. Each input is also read as a broker's
//! configuration.
#![cfg_attr(fuzzing, no_main)]

mod entry;

use std::net::{IpAddr, SocketAddr};

use enforcer_common::{Destination, Facts, TCP, UDP};
use policy::{Diagnostics, Policy, Profile, Target, reference};

#[cfg(not(fuzzing))]
use self::entry::main;

/// A file past this size goes to another reader, which takes it in pieces.
const LARGE_BYTES: usize = 256 << 10;
const MAX_ADDRESSES: usize = 16;

fn check(input: &[u8]) {
    let parsed = policy::parse(input);
    match &parsed {
        Err(errors) => {
            assert!(!errors.is_empty(), "a refusal gives no reason");
            assert_printable(errors, input);
        }
        Ok(parsed) => {
            assert_printable(&parsed.warnings, input);
            for profile in &parsed.policy.profiles {
                assert_compiled_faithfully(&parsed.policy, profile);
            }
        }
    }
    match policy::parse_broker_config(input) {
        Err(errors) => {
            assert!(!errors.is_empty(), "a broker's refusal gives no reason");
            assert_printable(&errors, input);
        }
        Ok(parsed) => assert_printable(&parsed.warnings, input),
    }
    // The padding is slow to read, so only some inputs get it.
    if input.len().is_multiple_of(16) {
        let padded = [input, b"\n#", &[b' '; LARGE_BYTES]].concat();
        let small = [input, b"\n#"].concat();
        assert_eq!(meaning(&padded), meaning(&small), "the two readers disagree");
    }
}

fn meaning(text: &[u8]) -> Option<Policy> {
    policy::parse(text).ok().map(|parsed| Policy { hash: String::new(), ..parsed.policy })
}

fn assert_printable(diagnostics: &Diagnostics, source: &[u8]) {
    let text = diagnostics.render("policy.toml", source, false);
    assert!(!text.contains(|c: char| c.is_control() && !matches!(c, '\n' | '\t')), "{text:?}");
}

/// Tries both ends of each network and port range that the profile names.
fn assert_compiled_faithfully(policy: &Policy, profile: &Profile) {
    policy.validate_profile(profile).expect("the parser's profile is valid");
    let Ok(table) = policy::compile(policy, profile) else {
        return;
    };
    let allowed = profile.allow.iter().filter_map(|rule| match &rule.to {
        Target::Net(network) => Some(network),
        _ => None,
    });
    let networks = allowed.chain(&profile.deny).chain(&policy.internal_networks);
    let endpoints = || profile.brokers.iter().chain(&profile.resolvers);
    let addresses = networks
        .flat_map(|network| [network.network(), network.broadcast()])
        .chain(endpoints().map(SocketAddr::ip))
        .take(MAX_ADDRESSES)
        .chain([IpAddr::from([192, 175, 48, 1]), IpAddr::from([169, 254, 169, 254])]);
    let ranges = profile.allow.iter().flat_map(|rule| rule.ports.ranges());
    let ports = ranges.flat_map(|range| [*range.start(), range.end().wrapping_add(1)]);
    let ports: Vec<_> = ports.take(4).chain(endpoints().map(SocketAddr::port).take(2)).collect();
    let facts = Facts::default();
    for address in addresses {
        for (&port, protocol) in ports.iter().flat_map(|port| [(port, TCP), (port, UDP)]) {
            let destination = Destination::of((address, port).into(), protocol);
            let expected = reference::evaluate(policy, profile, &destination, facts, &[]);
            let decision = table.judge(&destination, facts, &[]);
            assert_eq!(
                (decision.reason, decision.class),
                (expected.reason, expected.class),
                "{address} port {port} protocol {protocol}"
            );
        }
    }
}
