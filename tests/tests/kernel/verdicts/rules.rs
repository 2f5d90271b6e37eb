//! What a profile opens, and that it opens no more.

use std::net::{IpAddr, SocketAddr};

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::address::*;
use enforcer_tests::{EPERM, GREETING, Lab};

use crate::support::scene::{ALLOWED, Family, NOT_ALLOWED, assert_decisions, assert_silent};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_broker_is_one_address_one_port_and_tcp() {
    for family in Family::each() {
        let lab = Lab::new();
        let broker = lab.remote_at((family.public(), 3128).into());
        let other_host = lab.remote_at((family.other_public(), 3128).into());
        let other_port = lab.remote_at((family.public(), 3129).into());
        let mut agent = lab.run().broker(broker.address()).start();

        let to = family.write(broker.address());
        assert_eq!(agent.reach(Udp, to), Err(EPERM));
        assert_eq!(agent.reach_unconnected(to), Err(EPERM));
        for near_miss in [&other_host, &other_port] {
            assert_eq!(agent.reach(Tcp, family.write(near_miss.address())), Err(EPERM));
            assert_silent(near_miss);
        }
        assert_silent(&broker);
        assert_eq!(agent.reach(Tcp, to), Ok(()));
        assert_eq!(broker.received().tcp, [GREETING]);

        let records = agent.finish();
        assert_eq!(records.about(Tcp, to), ["allow broker public"]);
        assert_eq!(records.about(Udp, to), [NOT_ALLOWED; 2]);
        assert_eq!(records.about(Tcp, other_host.address()), [NOT_ALLOWED]);
        assert_eq!(records.about(Tcp, other_port.address()), [NOT_ALLOWED]);
    }
}

/// Nothing is allowed, so the only control is the one that each listener sends itself.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_empty_profile_denies_everything() {
    for keys in ["", "brokers = []\nresolvers = []\nallow = []\ndeny = []"] {
        for family in Family::each() {
            let lab = Lab::new();
            let private = format!("deny prohibited_class {}", family.private_class());
            let cases = [
                (&lab.remote_at((family.public(), 443).into()), NOT_ALLOWED),
                (&lab.remote_at((family.private(), 53).into()), private.as_str()),
                (&lab.local(family.loopback()), "deny prohibited_class loopback"),
            ];
            assert_decisions(lab.run().profile(keys).start(), family, &cases);
        }
    }
}

/// A longest-prefix match alone would let the narrowest rule hide the ports of the wider ones.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn overlapping_rules_give_one_verdict_in_any_order() {
    for family in Family::each() {
        let lab = Lab::new();
        let [wide, unaligned, narrow, denied] = family.pick(
            ["10.0.0.0/16", "10.0.9.9/16", "10.0.0.0/29", "10.0.0.6/31"],
            ["fd10::/64", "fd10::9:9/64", "fd10::/125", "fd10::6/127"],
        );
        let rules = [(wide, 81), (wide, 82), (unaligned, 83), (narrow, 84)]
            .map(|(to, port)| format!("{{ to = \"{to}\", ports = [{port}] }}"));
        let host = |last: u8| {
            let text = family.pick(format!("10.0.0.{last}"), format!("fd10::{last}"));
            text.parse::<IpAddr>().expect("an address")
        };
        let class = family.private_class();
        let expected = [
            (5, 81, "allow allow_rule"),
            (5, 82, "allow allow_rule"),
            (5, 83, "allow allow_rule"),
            (5, 84, "allow allow_rule"),
            (5, 85, "deny prohibited_class"),
            (8, 81, "allow allow_rule"),
            (8, 84, "deny prohibited_class"),
            (7, 84, "deny deny_rule"),
        ]
        .map(|(last, port, why)| {
            (lab.remote_at((host(last), port).into()), format!("{why} {class}"))
        });
        let cases = expected.each_ref().map(|(listener, decision)| (listener, decision.as_str()));

        // Each rule comes both before and after each other one.
        for order in [[0, 1, 2, 3], [3, 2, 1, 0], [2, 0, 3, 1]] {
            let allow = order.map(|index| rules[index].as_str()).join(", ");
            let profile = format!("allow = [{allow}]\ndeny = [\"{denied}\"]");
            assert_decisions(lab.run().profile(&profile).start(), family, &cases);
        }
    }
}

/// By verdict alone: the programs judge these addresses, and no packet is ever made for them.
#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_resolver_at_a_metadata_address_opens_only_port_53() {
    let lab = Lab::new();
    for resolver in ["169.254.169.254", "168.63.129.16", "fd20:ce::254"] {
        let policy = format!(
            "version = 1\n[profiles.p]\nresolvers = [\"{resolver}\"]\nallow = [{{ to = \"public\" }}]"
        );
        let [dns, http] = [53, 80].map(|port| SocketAddr::new(resolver.parse().unwrap(), port));
        for options in [&["--kernel"][..], &["--kernel", "--udp"]] {
            let answers = lab.explain(&policy, options, &[dns, mapped(dns), http, mapped(http)]);
            let decisions: Vec<_> = answers.iter().map(|answer| answer.decision()).collect();
            assert_eq!(decisions[..2], ["allow resolver metadata"; 2], "{resolver}");
            assert_eq!(decisions[2..], ["deny prohibited_class metadata"; 2], "{resolver}");
        }
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn public_excludes_the_hosts_own_address() {
    for family in Family::each() {
        let lab = Lab::new();
        let cases = [
            (&lab.local(family.other_public()), "deny prohibited_class host"),
            (&lab.remote(family.public()), ALLOWED),
        ];
        assert_decisions(lab.run().allow("public").start(), family, &cases);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn public_excludes_internal_networks() {
    let policy = r#"version = 1
        internal_networks = ["192.175.48.78/31", "2620:4f:8000::78/125"]
        [profiles.p]
        allow = [{ to = "public" }]"#;
    for family in Family::each() {
        let lab = Lab::new();
        let cases = [
            (&lab.remote(family.other_public()), "deny prohibited_class internal"),
            (&lab.remote(family.public()), ALLOWED),
        ];
        assert_decisions(lab.run().policy(policy).start(), family, &cases);
    }
}
