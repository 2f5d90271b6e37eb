//! Worked examples of precedence. They pin the meaning that both evaluators must have.

use enforcer_common::{Destination, Facts, TCP, UDP};
use policy::{compile, reference, rule_name};

use crate::{valid, with_profile};

/// Each row is `[udp ]DESTINATION = REASON[ RULE]`. The host's own address is 9.9.9.9.
#[track_caller]
fn assert_verdicts(body: &str, rows: &[&str]) {
    let policy = valid(&format!("internal_networks = ['12.0.0.0/8']\n{}", with_profile(body)));
    let (profile, host) = (&policy.profiles[0], [[9, 9, 9, 9].into()]);
    let table = compile(&policy, profile).unwrap();
    for row in rows {
        let (asked, expected) = row.split_once(" = ").unwrap();
        let (asked, protocol) = asked.strip_prefix("udp ").map_or((asked, TCP), |rest| (rest, UDP));
        let destination = Destination::of(asked.parse().unwrap(), protocol);
        let decision = table.judge(&destination, Facts::default(), &host);
        let plain = reference::evaluate(&policy, profile, &destination, Facts::default(), &host);
        let rule = rule_name(&decision, &destination, &table.labels);
        for (reason, rule) in [(decision.reason, rule), (plain.reason, plain.rule)] {
            assert_eq!(
                format!("{reason} {}", rule.unwrap_or_default()).trim_end(),
                expected,
                "{row}"
            );
        }
    }
}

#[test]
fn an_empty_profile_denies_all() {
    assert_verdicts("", &["1.1.1.1:443 = not_allowed", "[::1]:80 = prohibited_class"]);
}

#[test]
fn an_endpoint_is_one_address_port_and_protocol() {
    assert_verdicts(
        "brokers = ['10.0.0.5:3128']\nresolvers = ['169.254.169.254']",
        &[
            "10.0.0.5:3128 = broker",
            "[::ffff:10.0.0.5]:3128 = broker",
            "10.0.0.6:3128 = prohibited_class",
            "udp 10.0.0.5:3128 = prohibited_class",
            "udp 169.254.169.254:53 = resolver",
            "169.254.169.254:53 = resolver",
            "169.254.169.254:80 = prohibited_class",
        ],
    );
}

#[test]
fn a_rule_opens_only_the_class_that_it_lies_inside() {
    assert_verdicts(
        "allow = [{to='0.0.0.0/0'}, {to='169.254.0.0/16'}, {to='10.0.0.0/7'}, {to='12.1.0.0/16'}]",
        &[
            "1.1.1.1:1 = allow_rule 0.0.0.0/0",
            "[2620::1]:1 = not_allowed",
            "169.254.7.7:1 = allow_rule 169.254.0.0/16",
            "169.254.169.254:80 = prohibited_class",
            "168.63.129.16:80 = prohibited_class",
            "10.0.0.1:1 = prohibited_class",
            "11.0.0.1:1 = allow_rule 10.0.0.0/7",
            "12.0.0.1:1 = prohibited_class",
            "12.1.0.1:1 = allow_rule 12.1.0.0/16",
        ],
    );
}

#[test]
fn a_host_address_opens_only_to_its_own_rule() {
    assert_verdicts(
        "allow = [{to='9.9.9.8/31'}, {to='9.9.9.9', ports=[22]}]",
        &["9.9.9.9:22 = allow_rule 9.9.9.9", "9.9.9.9:80 = prohibited_class"],
    );
}

#[test]
fn the_most_specific_rule_is_named_and_then_the_first() {
    assert_verdicts(
        "allow = [{to='public'}, {to='1.0.0.0/8', ports='1-90', label='a'}, {to='1.0.0.0/8', ports='80-99'}]",
        &[
            "1.1.1.1:80 = allow_rule a",
            "1.1.1.1:91 = allow_rule 1.0.0.0/8",
            "1.1.1.1:100 = allow_rule public",
        ],
    );
}

#[test]
fn deny_wins_in_either_form_of_a_nat64_address() {
    assert_verdicts(
        "allow = [{to='public'}, {to='8.8.8.8'}]\ndeny = ['8.0.0.0/8', '64:ff9b::1.1.1.1']",
        &[
            "8.8.8.8:1 = deny_rule 8.0.0.0/8",
            "[64:ff9b::8.8.8.8]:1 = deny_rule 8.0.0.0/8",
            "[64:ff9b::1.1.1.1]:1 = deny_rule 64:ff9b::101:101",
            "1.1.1.1:1 = allow_rule public",
            "[64:ff9b::1.0.0.1]:1 = allow_rule public",
            "[64:ff9b::10.0.0.1]:1 = prohibited_class",
        ],
    );
}

#[test]
fn ipv6_entries_never_apply_to_ipv4() {
    assert_verdicts("allow = [{to='::/0'}, {to='::/3'}]", &["1.1.1.1:1 = not_allowed"]);
    assert_verdicts(
        "allow = [{to='public'}]\ndeny = ['::/0']",
        &["1.1.1.1:1 = allow_rule public", "[2620::1]:1 = deny_rule ::/0"],
    );
}
