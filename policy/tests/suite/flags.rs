//! The forms that command-line flags take, and the checks on a profile that they added to.

use policy::{BrokerError, Policy, Profile, Rule, parse_broker, parse_resolver};

use crate::{assert_has, valid, with_profile};

#[test]
fn a_rule_reads_back_from_how_it_prints() {
    for text in [
        "public",
        "public:80,443",
        "10.0.0.0/8",
        "10.0.0.0/8/udp",
        "10.0.0.5:443/tcp",
        "2001:db8::/32",
        "::1",
        "[2001:db8::/32]:8000-8100",
    ] {
        assert_eq!(text.parse::<Rule>().unwrap().to_string(), text);
    }
}

#[test]
fn a_doubtful_rule_is_refused() {
    for text in
        ["", "public:", "public:0", "10.1", "10.0.0.0/8/sctp", "fd00::/8:443", "[::1", "a.com:443"]
    {
        assert!(text.parse::<Rule>().is_err(), "{text}");
    }
}

#[test]
fn a_broker_name_is_told_apart_from_a_mistake() {
    let name = BrokerError::Name { host: "proxy.corp".into(), port: 80 };
    assert_eq!(parse_broker("http://Proxy.corp:80/"), Err(name));
    for text in
        ["2130706433:80", "0x7f.1:80", "proxy", "http://10.0.0.5/", "https://10.0.0.5:1", "u:p@a:1"]
    {
        assert!(matches!(parse_broker(text), Err(BrokerError::Invalid(_))), "{text}");
    }
    assert_eq!(parse_broker("[::ffff:10.0.0.5]:3128").unwrap().to_string(), "10.0.0.5:3128");
}

#[test]
fn a_resolver_is_on_port_53_unless_given() {
    for (text, read) in
        [("10.0.0.2", "10.0.0.2:53"), ("fd00::2", "[fd00::2]:53"), ("[::1]:5353", "[::1]:5353")]
    {
        assert_eq!(parse_resolver(text).unwrap().to_string(), read);
    }
}

#[test]
fn flags_get_the_checks_that_a_file_gets() {
    let policy = valid(&with_profile("deny = ['10.0.0.0/8']"));
    let mut profile = policy.profile("p").unwrap().clone();
    profile.allow.push("169.254.169.254:80".parse().unwrap());
    assert_has(&policy.validate_profile(&profile).unwrap()[0], "metadata");
    profile.brokers.push(parse_broker("10.0.0.5:3128").unwrap());
    assert_has(&policy.validate_profile(&profile).unwrap_err().message, "`deny` entry 10.0.0.0/8");
}

#[test]
fn endpoints_are_limited() {
    let (policy, mut profile) = (Policy::default(), Profile::new("p"));
    profile.resolvers = (1..=512).map(|port| ([127, 0, 0, 1], port).into()).collect();
    assert_eq!(policy.validate_profile(&profile), Ok(Vec::new()));
    profile.brokers.push(([127, 0, 0, 1], 3128).into());
    assert_has(&policy.validate_profile(&profile).unwrap_err().message, "1025 endpoints");
    assert!(policy::compile(&policy, &profile).is_err());
}
