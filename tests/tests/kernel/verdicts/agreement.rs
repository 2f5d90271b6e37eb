//! The reference evaluator, the compiled tables and the kernel's programs give the same answers.
//!
//! The destinations are random and include metadata addresses, so all is by verdict: nothing here
//! opens a socket to one. `ENFORCER_TEST_SEED` picks other cases.

use std::collections::BTreeSet;
use std::env;
use std::net::IpAddr;

use enforcer_common::{Class, Destination, Facts, Reason, TCP, UDP};
use enforcer_tests::{Lab, Record, scaled};
use policy::arbitrary::{Case, case};
use policy::reference::{Outcome, evaluate};
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngSeed, TestRunner};

const POLICIES: usize = 60;
const FEWEST: usize = 12;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_reference_the_tables_and_the_kernel_agree() {
    let seed = env::var("ENFORCER_TEST_SEED").map_or(1, |seed| seed.parse().expect("a number"));
    let mut runner =
        TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), ..Config::default() });
    let lab = Lab::new();
    let mut host = Vec::new();
    let mut seen = BTreeSet::new();

    for _ in 0..scaled(POLICIES).max(FEWEST) {
        let Case { text, destinations } = case().new_tree(&mut runner).unwrap().current();
        let policy = policy::parse(text.as_bytes()).unwrap().policy;
        let profile = policy.profile("p").unwrap();
        let table = policy::compile(&policy, profile).unwrap();
        let reference =
            |to: &_, host: &[IpAddr]| evaluate(&policy, profile, to, Facts::default(), host);

        // One of the case's public addresses becomes the host's, so that this class is met too.
        if let Some(own) =
            destinations.iter().find(|to| reference(to, &host).class == Class::PUBLIC)
        {
            lab.add_local_address(own.address.into());
            host.push(own.address.into());
        }

        for (protocol, options) in [(TCP, &["--kernel"][..]), (UDP, &["--kernel", "--udp"])] {
            let targets = crossed(&destinations, protocol);
            let endpoints: Vec<_> = targets.iter().map(Destination::socket_address).collect();
            for (to, answer) in targets.iter().zip(lab.explain(&text, options, &endpoints)) {
                let expected = reference(to, &host);
                let decision = table.judge(to, Facts::default(), &host);
                let rule = policy::rule_name(&decision, to, &table.labels);
                let tables = Outcome { reason: decision.reason, class: decision.class, rule };

                let at = format!("{} {options:?}, seed {seed}, under\n{text}", to.socket_address());
                assert_eq!(tables, expected, "the tables differ at {at}");
                assert_eq!(outcome(&answer), Some(expected.clone()), "the kernel differs at {at}");
                let verdict = if expected.reason.allows() { "allow" } else { "deny" };
                assert_eq!(answer.text("verdict"), Some(verdict), "at {at}");
                seen.extend([expected.reason.name(), expected.class.name()]);
            }
        }
    }

    // Agreement would mean little if the cases had all ended the same way.
    let wanted = "deny_rule broker resolver prohibited_class allow_rule not_allowed host metadata";
    for name in wanted.split(' ') {
        assert!(seen.contains(name), "no case of seed {seed} met `{name}`");
    }
}

/// Each destination, and its address again with the ports of the next three.
fn crossed(destinations: &[Destination], protocol: u8) -> Vec<Destination> {
    let variants = destinations.iter().enumerate().flat_map(|(index, to)| {
        let donors = destinations.iter().cycle().skip(index).take(4);
        donors.map(move |donor| Destination::new(to.address, donor.port, protocol))
    });
    // The command line takes no port zero.
    variants.filter(|to| to.port != 0).collect()
}

fn outcome(answer: &Record) -> Option<Outcome> {
    Some(Outcome {
        reason: Reason::from_name(answer.text("reason")?)?,
        class: Class::from_name(answer.text("class")?)?,
        rule: answer.text("rule").map(str::to_owned),
    })
}
