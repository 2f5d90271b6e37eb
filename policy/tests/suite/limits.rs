//! Large policies: what is shared, and what is refused.

use std::net::Ipv4Addr;

use policy::{MAX_POLICY_BYTES, MAX_RULES, compile};

use crate::{assert_has, errors, valid, with_profile};

fn rules(count: u32, ports: impl Fn(u32) -> u32) -> String {
    let rule =
        |n| format!("{{to='{}',ports=[{}]}},\n", Ipv4Addr::from_bits((11 << 24) + n), ports(n));
    (0..count).map(rule).collect()
}

#[test]
fn like_rules_share_one_set_of_grants() {
    let policy = valid(&with_profile(&format!("allow = [{}]", rules(100_000, |_| 443))));
    let table = compile(&policy, &policy.profiles[0]).unwrap();
    assert_eq!(table.blocks.iter().filter(|entry| entry.block.grants == 1).count(), 100_000);
    assert_eq!(table.grants.len(), 2);
}

#[test]
fn a_table_that_would_not_fit_is_refused() {
    let odd_ports: String = (1..60_000).step_by(2).map(|port| format!("{port},")).collect();
    let inner = rules(1000, |n| 2 * n + 2);
    let policy =
        valid(&with_profile(&format!("allow = [{{to='public',ports=[{odd_ports}]}},{inner}]")));
    assert_has(&compile(&policy, &policy.profiles[0]).unwrap_err().message, "1048576 port entries");
}

#[test]
fn too_many_rules_or_bytes_are_refused() {
    let deny = with_profile(&format!("deny = [{}]", "'::2',".repeat(MAX_RULES + 1)));
    assert_has(&errors(deny), "200001 rules");
    assert_has(&errors(vec![b'#'; MAX_POLICY_BYTES + 1]), "larger than 16 MiB");
}

#[test]
fn rules_are_counted_before_they_are_read() {
    let tables = "[[profiles.p.allow]]\nto=\n".repeat(MAX_RULES + 1);
    assert_has(&errors(with_profile(&tables)), "200001 rules, and the limit is 200000");
    let flood = format!("allow = [{}]", "{},".repeat(3 * MAX_RULES));
    assert_has(&errors(with_profile(&flood)), "at least 400001 rules");
}

#[test]
fn floods_of_tokens_or_keys_are_refused() {
    let (tokens, keys) = ("1,".repeat(1_000_001), "{a.a=1},".repeat(100_001));
    for (body, message) in [
        (format!("x = [{tokens}]"), "2000000 TOML tokens outside its `allow` rules"),
        (format!("x = [{keys}]"), "200000 TOML keys outside its `allow` rules"),
        (format!("allow = [{{ports = [{tokens}]}}]"), "2000000 TOML tokens in one rule"),
        (format!("[[profiles.p.allow]]\nx = [{keys}]"), "200000 TOML keys in one rule"),
    ] {
        assert_has(&errors(with_profile(&body)), message);
    }
}

#[test]
fn an_unclosed_rule_is_a_syntax_error_and_not_a_flood() {
    let body = format!("allow = [{{to='::2',ports=[1}},\n{}]", rules(110_000, |_| 443));
    assert_has(&errors(with_profile(&body)), "p.toml:3:");
}

#[test]
fn deep_nesting_is_refused() {
    assert_has(&errors(with_profile(&format!("deny = {}", "[".repeat(100_000)))), "p.toml:3:");
}

#[test]
fn a_flood_of_mistakes_on_one_line_prints_little() {
    let text = errors(with_profile(&format!("deny = [{}]", "'x',".repeat(20_000))));
    assert_has(&text, "p.toml:3:205\n");
    assert_has(&text, "and 19950 more");
    assert!(text.len() < 30_000);
}
