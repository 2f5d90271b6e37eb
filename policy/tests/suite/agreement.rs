//! The compiled table against the reference evaluator, over seeded random policies.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::net::IpAddr;

use enforcer_common::{Class, Facts, Reason};
use policy::arbitrary::{Case, case};
use policy::reference::{Outcome, evaluate};
use policy::{classify, compile, rule_name};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::valid;

/// `PROPTEST_CASES` can raise the number of cases.
pub fn runner(least: u32) -> TestRunner {
    let config = Config::default();
    let cases = config.cases.max(least);
    TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..config
    })
}

#[test]
fn the_table_and_the_reference_agree_on_reason_class_and_rule() {
    let seen = RefCell::new(BTreeSet::new());
    let facts = any::<[u8; 3]>().prop_map(|[a, b, c]| Facts {
        quarantined: a < 8,
        reply: b < 16,
        own_listener: c < 16,
        own_broker: c > 240,
    });
    let result = runner(1000).run(&(case(), facts), |(Case { text, destinations }, facts)| {
        let policy = valid(&text);
        let profile = &policy.profiles[0];
        let table = compile(&policy, profile).unwrap();
        let own = [IpAddr::from(destinations[0].address)];
        for (destination, host) in destinations.iter().flat_map(|d| [(d, &own[..]), (d, &[])]) {
            let decision = table.judge(destination, facts, host);
            let rule = rule_name(&decision, destination, &table.labels);
            let outcome = Outcome { reason: decision.reason, class: decision.class, rule };
            let expected = evaluate(&policy, profile, destination, facts, host);
            prop_assert_eq!(&outcome, &expected, "for {}", destination.socket_address());
            prop_assert_eq!(classify(&policy, destination.address.into(), host), expected.class);
            seen.borrow_mut().insert((outcome.reason, outcome.class));
        }
        Ok(())
    });
    result.unwrap();

    // Agreement means little unless the cases reach every class from both sides.
    for &class in Class::ALL {
        let was = |reason| seen.borrow().contains(&(reason, class));
        assert_eq!(was(Reason::ALLOW_RULE), class != Class::UNSPECIFIED, "{class}");
        assert_eq!(was(Reason::PROHIBITED_CLASS), class != Class::PUBLIC, "{class}");
        assert!(was(Reason::DENY_RULE), "{class}");
    }
}

#[test]
fn the_order_of_rules_changes_no_verdict() {
    let shuffled = case().prop_flat_map(|case| {
        let allow = valid(&case.text).profiles.remove(0).allow;
        (Just(case), Just(allow).prop_shuffle())
    });
    let result = runner(300).run(&shuffled, |(case, allow)| {
        let policy = valid(&case.text);
        let mut other = policy::Profile { allow, ..policy.profiles[0].clone() };
        other.deny.reverse();
        let tables =
            [&policy.profiles[0], &other].map(|profile| compile(&policy, profile).unwrap());
        prop_assert_eq!(&tables[1], &compile(&policy, &other).unwrap());
        for destination in &case.destinations {
            let [a, b] =
                tables.each_ref().map(|table| table.judge(destination, Facts::default(), &[]));
            prop_assert_eq!((a.reason, a.class, a.prefix), (b.reason, b.class, b.prefix));
        }
        Ok(())
    });
    result.unwrap();
}

#[test]
fn a_damaged_policy_is_read_or_refused_and_never_panics() {
    let edits = proptest::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4);
    let result = runner(400).run(&(case(), edits), |(case, edits)| {
        let mut bytes = case.text.into_bytes();
        for (place, byte) in edits {
            let stray = ["\"", "[", "]", "{", "\n", "\r", "é", "\u{feff}", "\u{1b}", "", "=", "\t"];
            let at = place.index(bytes.len());
            bytes.splice(at..=at, stray[usize::from(byte) % stray.len()].bytes());
        }
        if let Err(errors) = policy::parse(&bytes) {
            let text = errors.render("p.toml", &bytes, false);
            prop_assert!(text.contains("help: ") && !text.contains(['\u{1b}', '\r']), "{text}");
        }
        Ok(())
    });
    result.unwrap();
}
