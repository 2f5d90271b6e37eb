//! A broker's configuration is read like a policy, and its errors never show a secret.

use policy::broker::Config;
use policy::{ParsedBrokerConfig, parse_broker_config};

use crate::assert_has;

/// A configuration with one tenant, whose `body` starts on line 3.
fn with_tenant(body: &str) -> String {
    format!("version = 1\n[tenants.a]\n{body}\n")
}

/// A configuration whose top-level `keys` start on line 2.
fn with_top(keys: &str) -> String {
    format!("version = 1\n{keys}\n[tenants.a]\n")
}

fn errors(text: impl AsRef<[u8]>) -> String {
    let errors = parse_broker_config(text.as_ref()).err().expect("it is valid");
    errors.render("b.toml", text.as_ref(), false)
}

/// The configuration, and its warnings.
fn valid(text: &str) -> (Config, String) {
    let ParsedBrokerConfig { config, warnings } =
        parse_broker_config(text.as_bytes()).unwrap_or_else(|_| panic!("{}", errors(text)));
    (config, warnings.render("b.toml", text.as_bytes(), false))
}

#[test]
fn a_mistake_is_shown_with_its_place_and_remedy() {
    let expected = "\
error: the path does not start with `/`
 --> b.toml:3:42
  |
3 | allow = [{ host = 'a.example', paths = [ 'repos' ] }]
  |                                          ^^^^^^^
  |
  = help: write the part of the URL that follows the host, such as `/repos/example`

";
    let text = with_tenant("allow = [{ host = 'a.example', paths = [ 'repos' ] }]");
    assert_eq!(errors(&text), expected);
    assert_eq!(errors(format!("\u{feff}{}", text.replace('\n', "\r\n"))), expected);
}

#[test]
fn all_mistakes_are_shown_in_file_order_even_past_a_syntax_error() {
    let text =
        errors(with_tenant("concurrency = 0\ntoken_file = a\nalow = []\nallow_hosts = ['*']"));
    let places: Vec<_> =
        text.lines().filter_map(|line| line.strip_prefix(" --> b.toml:")).collect();
    assert_eq!(places, ["3:15", "4:14", "5:1", "6:16"], "{text}");
}

#[test]
fn each_mistake_names_its_cause_and_no_other() {
    let tool = |keys: &str| with_tenant(&format!("tools.t = {{ {keys} }}"));
    let get = |keys: &str| tool(&format!("origin = 'a.example', method = 'GET', {keys}"));
    for (text, cause) in [
        ("version = 1".to_owned(), "has no `tenants`"),
        ("tenants = {}".to_owned(), "make `version = 1` the first line"),
        ("version = 2\ntenants = {}".to_owned(), "unknown configuration version"),
        (with_top("listen = 'localhost:3128'"), "not an IP address with a port"),
        (with_top("upstream = 'socks5://proxy.example'"), "not an http URL"),
        (with_top("allow_networks = ['corp.example']"), "is a DNS name"),
        (with_top("nat64_prefixes = ['fd64::/64']"), "not an IPv6 /96"),
        (with_top("limits.redirects = 256"), "from 0 to 255"),
        (with_top("limits.bytes = -1"), "out of range"),
        (with_top("limits.total_seconds = '5s'"), "expected a number"),
        (with_top("redact = {}"), "has no `key_file`"),
        (with_tenant("alow_hosts = []"), "did you mean `allow_hosts`?"),
        (with_tenant("allow = [{ methods = ['GET'] }]"), "has no `host`"),
        (with_tenant("allow = [{ host = 'a.example', methods = [] }]"), "all or none"),
        (with_tenant("allow = [{ host = 'a.example', paths = [] }]"), "all or none"),
        (with_tenant("allow = [{ host = 'a.example', methods = ['G T'] }]"), "not a method"),
        (with_tenant("credentials.'*.a.example'.file = 'f'"), "more than one origin"),
        (with_tenant("credentials.'a.example' = { file = 'f', header = 'a b' }"), "of a header"),
        (tool("origin = 'public', method = 'GET', path = '/'"), "more than one origin"),
        (tool("file = 'read', origin = 'a.example'"), "neither kind"),
        (tool("file = 'read'"), "needs `allowed_paths`"),
        (tool("file = 'erase', allowed_paths = ['.']"), "`read` or `write`"),
        (tool("file = 'read', allowed_paths = ['.'], blocked_paths = ['../a']"), "cannot block"),
        (tool("file = 'read', allowed_paths = ['.'], redact = true"), "there is no key"),
        (get("path = 'a'"), "does not start with `/`"),
        (get("path = '/{a'"), "with no `}`"),
        (get("path = '/{a}'"), "`arguments` lacks `a`"),
        (get("path = '/{a}', arguments.a = 'float'"), "`integer`, `word` or `text`"),
        (get("path = '/{a}', arguments.a = 'text'"), "make it a `word`"),
        (get("path = '/', arguments.a = 'word'"), "a GET has no body"),
    ] {
        let errors = errors(&text);
        assert_has(&errors, cause);
        assert_eq!(errors.matches("error: ").count(), 1, "{errors}");
    }
}

#[test]
fn no_error_shows_a_secret() {
    let large = format!("#{}", "-".repeat(256 << 10));
    for text in [
        with_top("upstream = 'https://user:hunter2@proxy.example'"),
        with_top("upstream = 'user:hunter2'"),
        with_top("upstream = ['http://user:hunter2@proxy.example']"),
        with_top("upstream = 'http://user:hunter2@proxy.example"),
        with_top("upstream = http://user:hunter2@proxy.example"),
        with_top("upstream = 'http://proxy.example'\nupstream = 'user:hunter2@proxy.example'"),
        with_top("upstrem = 'http://user:hunter2@proxy.example'"),
        with_top("listen = 1 # http://user:hunter2@proxy.example"),
        with_tenant("token = 'hunter2'"),
        with_tenant("token = a hunter2"),
        with_tenant(&format!("token = hunter2\n{large}")),
        with_tenant("allow_hosts = ['https://user:hunter2@a.example']"),
        with_tenant("credentials.'a.example' = 'hunter2'"),
        with_tenant("credentials.'a.example' = { value = 'hunter2' }"),
        with_tenant("credentials.'a.example' = { prefix = 'Bearer hunter2' }"),
        with_tenant("credentials.'a.example' = { file = 'f', header = 'X-Key: hunter2' }"),
    ] {
        let errors = errors(&text);
        assert!(!errors.contains("hunter") && errors.contains("***"), "{errors}");
    }
    assert!(!errors(b"token = 'hunter2\xff'").contains("hunter"));
    assert_has(&errors(with_tenant("token = 'hunter2'")), "3 | token = '*******'");
}

#[test]
fn values_in_which_spaces_count_are_kept_and_numbers_may_have_any_spelling() {
    let text = with_tenant(
        "concurrency = 0x10\nrequests_per_second = +1_000_000\n\
                            credentials.'a.example' = { file = ' f', prefix = 'key ' }",
    );
    let tenant = &valid(&text).0.tenants["a"];
    assert_eq!((tenant.concurrency.get(), tenant.requests_per_second.get()), (16, 1_000_000));
    let credential = &tenant.credentials[0].1;
    assert_eq!(
        (credential.file.to_str(), credential.prefix.as_deref()),
        (Some(" f"), Some("key "))
    );
}

#[test]
fn keys_that_are_left_out_take_the_documented_defaults() {
    let (config, warnings) = valid(&with_tenant(""));
    assert_eq!((config.listen.to_string(), warnings), ("127.0.0.1:3128".into(), String::new()));
    let (limits, tenant) = (&config.limits, &config.tenants["a"]);
    let counts = [
        limits.connect_seconds,
        limits.total_seconds,
        limits.half_closed_seconds,
        limits.stalled_seconds,
        tenant.concurrency,
        tenant.requests_per_second,
    ];
    assert_eq!(counts.map(u32::from), [10, 60, 30, 300, 1024, 1000]);
    assert_eq!((limits.redirects, limits.compressed_bytes, limits.bytes), (0, 5 << 20, 10 << 20));
}

#[test]
fn networks_that_the_last_release_accepted_are_kept_with_a_warning() {
    for (keys, warning) in [
        ("internal_networks = ['0.0.0.0/0']", "the whole internet"),
        ("internal_networks = ['64:ff9b::b00:0/104']", "inside a NAT64 prefix"),
        ("nat64_prefixes = ['64:ff9b:1::1/96']", "not an IPv6 /96"),
    ] {
        let (config, warnings) = valid(&with_top(keys));
        assert_eq!(config.internal_networks.len() + config.nat64_prefixes.len(), 1);
        assert_has(&warnings, warning);
        assert_has(&crate::errors(format!("version = 1\n{keys}")), warning);
    }
    let many = format!("internal_networks = [{}]", "'11.0.0.0/8',".repeat(4097));
    assert_eq!(valid(&with_top(&many)).0.internal_networks.len(), 4097);
    assert_has(&crate::errors(format!("version = 1\n{many}")), "4097 internal networks");
}
