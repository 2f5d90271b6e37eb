//! No name and no spelling leads the broker to a prohibited address.

use std::net::{IpAddr, SocketAddr};

use enforcer_tests::address::*;
use enforcer_tests::broker::{Broker, tunnel};
use enforcer_tests::dns::{NameServer, Zone};

use crate::support::*;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_name_in_any_prohibited_class_is_refused_on_every_way_in() {
    let mut web = Web::new();
    let remote = "10.0.0.6 fd10::5 169.254.77.7 100.64.0.5 192.0.2.5 198.18.0.5 2002:a00:5::1 240.0.0.5 \
                  192.175.48.99 64:ff9b::a00:6";
    let on_web = |address: &str| SocketAddr::new(address.parse().unwrap(), 80);
    let mut listeners: Vec<_> =
        remote.split_whitespace().map(|it| web.lab.remote_at(on_web(it))).collect();
    listeners.extend(["127.0.0.1", "::1", "192.175.48.88"].map(|it| web.lab.local_at(on_web(it))));
    let mut addresses: Vec<IpAddr> = listeners.iter().map(|it| it.address().ip()).collect();
    addresses.extend(["0.0.0.0", "::", "::ffff:10.0.0.6", "224.0.0.5"].map(|it| on_web(it).ip()));
    let add = |zone: Zone, (index, address): (usize, &IpAddr)| {
        zone.host(&format!("n{index}.test"), 0, &[*address])
    };
    web.dns.publish(addresses.iter().enumerate().fold(zone(), add));

    let config = "internal_networks = ['192.175.48.96/28']\n[tenants.all]\nallow_hosts = ['https://public:80', 'http://public']";
    let broker = web.broker(config);
    for (index, address) in addresses.iter().enumerate() {
        assert_eq!(
            fetch(&broker, &format!("http://n{index}.test/")),
            "prohibited_class",
            "{address}"
        );
        assert_eq!(broker.ask(&format!("GET http://n{index}.test/"), "").0, 403, "{address}");
        let refusal = tunnel(Broker::ADDRESS, &format!("n{index}.test:80")).unwrap_err();
        assert!(refusal.to_string().contains("prohibited_class"), "{address}: {refusal}");
    }
    assert_eq!(fetch(&broker, "http://site.test/"), "a page");
    assert!(listeners.iter().all(|listener| listener.received().is_empty()));
    let named = broker.stop().of_type("request").filter(|it| it.text("address").is_some()).count();
    assert_eq!(named, 3 * addresses.len() + 1);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_url_is_judged_by_its_real_host_and_refused_before_any_look_up() {
    let web = Web::new();
    let broker =
        web.broker("[tenants.one]\nallow_hosts = ['http://site.test', 'http://bücher.test']");
    for (url, reason) in [
        ("http://10.0.0.5/", "ip_literal"),
        ("http://167772165/", "ip_literal"),
        ("http://0xa.0.0.5/", "ip_literal"),
        ("http://012.5/", "ip_literal"),
        ("http://[::ffff:10.0.0.5]/", "ip_literal"),
        ("http://site.test@private.test/", "userinfo"),
        ("http://private.test#@site.test/", "host_not_allowed"),
        ("http://site.test.other.test/", "host_not_allowed"),
        ("http://notsite.test/", "host_not_allowed"),
        ("http://site.test:81/", "port_not_allowed"),
        ("ftp://site.test/", "scheme"),
    ] {
        assert_eq!(fetch(&broker, url), reason, "{url}");
    }
    assert_eq!(web.dns.queries(), [""; 0]);
    for url in ["http://SITE.Test./#x", "http://site.test\\@private.test", "http://BÜCHER.test"] {
        assert_eq!(fetch(&broker, url), "a page", "{url}");
    }
    let arrived = web.site.requests();
    let hosts =
        arrived.iter().filter_map(|it| it.lines().find_map(|line| line.strip_prefix("host: ")));
    assert_eq!(hosts.collect::<Vec<_>>(), ["site.test", "site.test", "xn--bcher-kva.test"]);
    assert!(web.private.requests().is_empty() && !arrived[0].contains('#'));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_answer_that_changes_or_is_mixed_is_refused_and_each_request_looks_up_once() {
    let mut web = Web::new();
    let broker = web.broker(OPEN);
    assert_eq!(fetch(&broker, "http://site.test/"), "a page");
    let mut queries = web.dns.queries();
    queries.sort();
    assert_eq!(queries, ["A site.test", "AAAA site.test"]);
    for answer in [&[PRIVATE_V4][..], &[PUBLIC_V4, PRIVATE_V4]] {
        web.dns.publish(Zone::of("site.test", answer));
        assert_eq!(fetch(&broker, "http://site.test/"), "prohibited_class", "{answer:?}");
    }
    web.dns.publish(Zone::of("both.test", &[PUBLIC_V4, PRIVATE_V6]));
    assert_eq!(fetch(&broker, "http://both.test/"), "prohibited_class");
    assert_eq!((web.site.requests().len(), web.private.requests().len()), (1, 0));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn each_boundary_holds_when_the_other_is_open() {
    let lax = format!("allow_networks = ['10.0.0.0/8']\n{OPEN}");
    for (config, kernel, outcome) in [
        (&*lax, "--quiet", "kernel_denied"),
        (OPEN, "--audit", "prohibited_class"),
        (&*lax, "--audit", "a page"),
    ] {
        let web = Web::new();
        let run = web.lab.run().resolver(web.dns.address()).allow("public:80").arg(kernel);
        let broker = Broker::start_with(&web.lab, config, run.command(web.lab.enforcer_path()));
        assert_eq!(fetch(&broker, "http://site.test/"), "a page");
        assert_eq!(fetch(&broker, "http://private.test/"), outcome);
        assert_eq!(web.private.requests().len(), usize::from(outcome == "a page"));
        broker.stop();
        let denied = run.records().decisions().contains(&"deny prohibited_class private".into());
        assert_eq!(denied, outcome == "kernel_denied");
    }
}
