//! Each tenant has its own token, rules and limits.

use enforcer_tests::address::PUBLIC_V4;
use enforcer_tests::broker::{Broker, tunnel};
use enforcer_tests::eventually;

use crate::support::*;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_token_gives_its_own_tenants_rules_and_never_reaches_a_site() {
    let web = Web::new();
    web.lab.write("a", "\u{feff}aaaaaaaaaaaaaaaa\r\n");
    web.lab.write("b", "bbbbbbbbbbbbbbbb");
    let broker = web.broker(
        "tenants.a = { token_file = 'a', allow_hosts = ['http://site.test'] }
         tenants.b = { token_file = 'b', allow_hosts = ['http://other.test'] }",
    );
    let get = |host: &str, header: &str| broker.ask(&format!("GET http://{host}/\n{header}"), "").0;
    let a = "Proxy-Authorization: Bearer aaaaaaaaaaaaaaaa";
    // `one:` and then the token of b.
    let b = "Proxy-Authorization: Basic b25lOmJiYmJiYmJiYmJiYmJiYmI=";
    assert_eq!([get("site.test", "A: b"), get("site.test", &format!("{a}a"))], [407, 407]);
    assert_eq!([get("other.test", a), get("site.test", b)], [403, 403]);
    assert_eq!(broker.ask("POST /fetch", r#"{"url":"http://site.test/"}"#).0, 401);
    assert_eq!([get("site.test", a), get("other.test", b)], [200, 200]);
    let arrived = [web.site.requests(), web.other.requests()].concat();
    assert!(arrived.len() == 2 && !arrived.concat().contains("authorization"), "{arrived:?}");
    let records = broker.stop();
    assert!(
        records
            .0
            .iter()
            .any(|it| (it.text("tenant"), it.text("instance")) == (Some("b"), Some("one")))
    );
    assert!(!format!("{records:?}").contains("aaaaaaaa"));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_tenant_at_its_limits_is_refused_and_another_is_not() {
    let web = Web::new();
    let _site = web.lab.remote_at((PUBLIC_V4, 443).into());
    web.lab.write("token", "aaaaaaaaaaaaaaaa");
    let broker = web.broker(&format!(
        "{OPEN}concurrency = 2\n[tenants.slow]\ntoken_file = 'token'\nrequests_per_second = 1\n\
         allow_hosts = ['http://site.test']"
    ));
    let slow =
        || broker.ask("GET http://site.test/\nProxy-Authorization: Bearer aaaaaaaaaaaaaaaa", "");
    let held = [(); 2].map(|()| tunnel(Broker::ADDRESS, "site.test:443").unwrap());
    assert_eq!(fetch(&broker, "http://site.test/"), "concurrency_limit");
    assert_eq!(slow().0, 200);
    eventually("the rate limit", || {
        Some(slow()).filter(|(status, body)| *status == 429 && body.contains("rate_limit"))
    });
    drop(held);
    eventually("a free place", || (fetch(&broker, "http://site.test/") == "a page").then_some(()));
    eventually("the rate to recover", || (slow().0 == 200).then_some(()));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_mistake_in_the_configuration_is_named() {
    let web = Web::new();
    let tool = "tenants.a.tools.t = { origin = 'a.test', method = 'GET', path = '/{x}'";
    for (config, cause) in [
        ("tenants.a.alow_hosts = []", "unknown key `alow_hosts`"),
        ("tenants = { a = {}, b = {} }", "same token, or none"),
        ("tenants.a.allow_hosts = ['a.test/path']", "has a path"),
        (
            "tenants.a.tools.t = { file = 'read', allowed_paths = ['.'], blocked_paths = ['*.{a,b}'] }",
            "only wildcard",
        ),
        ("tenants.a.tools.t.file = 'read'", "needs `allowed_paths`"),
        ("tenants.a.tools.t = { file = 'read', allowed_paths = ['absent'] }", "No such file"),
        ("tenants.a.tools.t = { file = 'read', origin = 'a.test' }", "neither kind"),
        ("tenants.a.tools.t = { file = 'read', allowed_paths = ['.'], redact = true }", "no key"),
        ("redact = {}\ntenants = {}", "has no `key_file`"),
        ("tenants.a.allow_hosts = ['*a.test']", "no valid name"),
        ("tenants.a.token_file = 'absent'", "cannot read"),
        (&format!("{tool} }}"), "`arguments` lacks"),
        (&format!("{tool}, arguments = {{ x = 'text' }} }}"), "make it a `word`"),
    ] {
        let file = web.lab.write("broker.toml", format!("\u{feff}version = 1\r\n{config}"));
        web.lab.call(&["broker", "--check", "--config", file.to_str().unwrap()]).refused(cause);
    }
    web.lab.write("coder.token", "aaaaaaaaaaaaaaaa");
    web.lab.write("github.token", "x");
    let documented = include_str!("../../../docs/broker.md").split("```toml\n").nth(1).unwrap();
    for sample in
        [documented.split("```").next().unwrap(), include_str!("../../../deploy/broker.toml")]
    {
        let file = web.lab.write("broker.toml", sample);
        web.lab.call(&["broker", "--check", "--config", file.to_str().unwrap()]).succeeded();
    }
}
