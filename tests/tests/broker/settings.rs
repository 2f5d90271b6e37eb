//! No setting is ignored in silence.

use enforcer_tests::address::OTHER_PUBLIC_V4;
use enforcer_tests::{Lab, Outcome};

use crate::support::*;

fn check(lab: &Lab, config: &str) -> Outcome {
    let file = lab.write("broker.toml", format!("version = 1\n{config}"));
    lab.call(&["broker", "--check", "--config", file.to_str().unwrap()])
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_setting_that_would_not_do_what_it_says_gets_a_warning() {
    let lab = Lab::new();
    lab.write("secret", "s3cret");
    lab.write("bad.pem", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n");
    let top = |keys: &str| format!("{keys}\n[tenants.a]");
    let tenant = |keys: &str| format!("[tenants.a]\nallow_hosts = ['*.a.test', 'b.test']\n{keys}");
    let rule = |keys: &str| tenant(&format!("allow = [{{ {keys} }}]"));
    for (config, warning) in [
        (top("upstream = 'http://proxy.test:1/proxy.pac'"), "follows the port"),
        (top("upstream = 'http://proxy.test:1'\ninternal_networks = ['10.0.0.0/8']"), "to names"),
        (top("allow_networks = ['10.0.0.5/8']"), "the whole of 10.0.0.0/8"),
        (top("limits.content_types = ['*/*']"), "matches nothing"),
        (top("limits.content_types = ['text/html; charset=utf-8']"), "matches nothing"),
        (top("ca_file = 'bad.pem'"), "cannot be used"),
        (rule("host = 'x.a.test', methods = ['GET']"), "limit nothing beside *.a.test"),
        (rule("host = 'c.test', methods = ['trace']"), "always refused"),
        (rule("host = 'c.test', paths = ['/a b']"), "no request can have"),
        (rule("host = 'c.test', paths = ['/a?b']"), "no request can have"),
        (rule("host = 'c.test', paths = ['/a/*']"), "no wildcard"),
        (tenant("credentials.'a.test'.file = 'secret'"), "never sent"),
        (tenant("credentials.'b.test' = { file = 'secret', header = 'Host' }"), "never sent"),
        (
            tenant("credentials = { 'b.test'.file = 'secret', 'B.test'.file = 'secret' }"),
            "two cred",
        ),
        (tenant("tools.t = { origin = 'c.test', method = 'GET', path = '/a#b' }"), "up to its `#`"),
    ] {
        let outcome = check(&lab, &config);
        assert!(
            outcome.code == Some(0) && outcome.stderr.contains(warning),
            "{config}: {outcome:#?}"
        );
    }
    let sound = rule("host = 'a.test', methods = ['GET'], paths = ['/a/', '/b%20c']")
        + "\ncredentials = { 'a.test'.file = 'secret', 'x.a.test'.file = 'secret' }";
    let outcome = check(&lab, &sound);
    assert_eq!((outcome.code, &*outcome.stderr), (Some(0), ""));
    check(&lab, &top("ca_file = 'absent'")).refused("cannot read");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_ca_file_past_its_limit_is_refused() {
    let lab = Lab::new();
    lab.write("large.pem", "x".repeat((16 << 20) + 1));
    for file in ["large.pem", "/dev/zero"] {
        check(&lab, &format!("ca_file = '{file}'\n{OPEN}")).refused("is larger than 16 MiB");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_upstreams_user_is_sent_without_a_password_too_and_a_start_gives_the_warnings() {
    let web = Web::new();
    let broker = web.broker(&format!("upstream = 'http://user@{OTHER_PUBLIC_V4}/path'\n{OPEN}"));
    assert_eq!(fetch(&broker, "http://site.test/"), "a page");
    // `user:`
    assert!(web.other.requests().concat().contains("proxy-authorization: Basic dXNlcjo="));
    broker.await_complaint("follows the port");
}
