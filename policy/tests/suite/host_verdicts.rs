//! Worked examples of the broker's precedence.

use policy::{HostJudge, HostPolicy, HostVerdict, Network, Wire};
use url::Host;

use crate::{valid, with_profile};

fn judge(body: &str) -> HostJudge {
    let policy = valid(&format!("internal_networks = ['12.0.0.0/8']\n{}", with_profile(body)));
    HostJudge::new(HostPolicy::of(&policy, &policy.profiles[0]).unwrap()).unwrap()
}

/// Each row is `HOST[ PORT[ WIRE]] = VERDICT`. With no port, it is a look-up.
#[track_caller]
fn assert_verdicts(body: &str, rows: &[&str]) {
    let judge = judge(body);
    for row in rows {
        let (asked, expected) = row.split_once(" = ").unwrap();
        let words: Vec<_> = asked.split(' ').collect();
        let is_named = |wire: &Wire| words.get(2) == Some(&&*format!("{wire:?}"));
        let wire = [Wire::Tls, Wire::Http, Wire::Tcp].into_iter().find(is_named);
        let host = Host::parse(words[0]).unwrap();
        let verdict = match words.get(1) {
            Some(port) => judge.connection((&host, port.parse().unwrap()), wire, &[]),
            None => judge.lookup(words[0]),
        };
        let shown = match verdict {
            HostVerdict::Allowed(rules) => rules[0].host.to_string(),
            other => format!("{other:?}"),
        };
        assert_eq!(shown, expected, "{row}");
    }
}

#[test]
fn a_rule_opens_its_own_names_port_and_protocol() {
    assert_verdicts(
        "allow_hosts = ['a.example', '*.b.example', '.c.example', 'ssh://d.example', '10.0.0.5']",
        &[
            "a.example 443 Tls = a.example",
            "a.example 443 = a.example",
            "a.example 443 Http = Denied(Wire(Http))",
            "a.example 443 Tcp = Denied(Wire(Tcp))",
            "a.example 8443 Tls = Denied(Port)",
            "x.a.example = Denied(Name)",
            "b.example = Denied(Name)",
            "x.y.b.example = *.b.example",
            "c.example = .c.example",
            "xc.example = Denied(Name)",
            "d.example 22 Tls = ssh://d.example",
            "10.0.0.5 443 Tls = 10.0.0.5",
            "[::ffff:10.0.0.5] 443 Tls = 10.0.0.5",
            "10.0.0.6 443 Tls = Denied(Address)",
        ],
    );
}

#[test]
fn deny_hosts_wins_over_every_rule_and_mode() {
    for rest in [
        "allow_hosts = ['up.example', 'public']",
        "mode = 'learn'",
        "mode = 'audit'\nallow_hosts = 'a.b'",
    ] {
        assert_verdicts(
            &format!("deny_hosts = ['.up.example']\n{rest}"),
            &["up.example = Denied(DenyHosts)", "x.up.example 443 Tls = Denied(DenyHosts)"],
        );
    }
}

#[test]
fn neither_public_nor_learn_mode_opens_an_address() {
    let address = "8.8.8.8 443 Tls = Denied(Address)";
    assert_verdicts("allow_hosts = ['public']", &["a.example = public", address]);
    assert_verdicts("mode = 'learn'", &["a.example 22 Tcp = WouldDeny(Name)", address]);
}

#[test]
fn an_address_rule_holds_at_the_broker_too_but_never_for_metadata() {
    assert_verdicts(
        "allow_hosts = ['a.example']\ndeny = ['10.0.0.9']\nallow = [\
         { to = '10.0.0.0/8', ports = 80 }, { to = '::1', ports = 80 },\
         { to = '10.0.0.5', ports = 81, protocols = 'udp' }, { to = '169.254.169.254', ports = 80 }]",
        &[
            "10.0.0.5 80 Tcp = AddressRule(10.0.0.5)",
            "localhost 80 = AddressRule(::1)",
            "10.0.0.5 81 = Denied(Address)",
            "10.0.0.9 80 = Denied(Address)",
            "169.254.169.254 80 = Denied(Address)",
        ],
    );
}

#[test]
fn a_name_leads_only_to_public_addresses_and_its_own_networks() {
    let (judge, own) =
        (judge("mode = 'learn'\ndeny = ['10.9.0.0/16', '8.8.4.4']"), [[9, 9, 9, 9].into()]);
    for (address, networks, expected) in [
        ("8.8.8.8", "", "open"),
        ("10.0.0.5", "", "prohibited_class"),
        ("12.0.0.1", "private", "prohibited_class"),
        ("9.9.9.9", "internal", "prohibited_class"),
        ("9.9.9.9", "host", "open"),
        ("10.0.0.5", "private", "open"),
        ("64:ff9b::a00:5", "10.0.0.0/24", "open"),
        ("10.0.1.5", "10.0.0.0/24", "prohibited_class"),
        ("10.9.0.1", "private", "deny_rule"),
        ("64:ff9b::808:404", "", "deny_rule"),
        ("169.254.169.254", "169.254.0.0/16 link_local 0.0.0.0/0", "prohibited_class"),
        ("0.0.0.0", "0.0.0.0/0", "prohibited_class"),
    ] {
        let opened: Vec<Network> =
            networks.split_whitespace().map(|net| net.parse().unwrap()).collect();
        let verdict = judge.address(address.parse().unwrap(), &opened, &own);
        assert_eq!(
            verdict.err().map_or("open", |why| why.name()),
            expected,
            "{address} in {networks}"
        );
    }
}
