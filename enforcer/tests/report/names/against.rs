//! Replaying requests, look-ups and redirected connections.

use super::*;

fn desk(keys: &str, records: impl IntoIterator<Item = Value>) -> Desk {
    Desk::with(log(records)).and("new", format!("version = 1\n[profiles.agent]\n{keys}"))
}

/// `DIRECTION REASON` for one record, or `same`.
fn change(keys: &str, record: &Value) -> String {
    let report = desk(keys, [record.clone()]).json("report --against new");
    assert_eq!((&report["replayed"], &report["not_replayed"]), (&json!(1), &json!(0)));
    let changed = report["changes"].as_array().unwrap().iter().find(|it| it["count"] != 0);
    changed.map_or("same".into(), |it| {
        [&it["direction"], &it["rows"][0]["reason"]].map(|word| word.as_str().unwrap()).join(" ")
    })
}

#[track_caller]
fn assert_changes(record: Value, cases: &[(&str, &str)]) {
    for (keys, expected) in cases {
        assert_eq!(change(keys, &record), *expected, "under `{keys}`, for {record}");
    }
}

const WEB: &str = "allow_hosts = 'web.example'";
const OTHER: &str = "allow_hosts = 'other.example'";
const PUBLIC: &str = "allow = { to = 'public' }";

#[test]
fn a_request_is_judged_by_its_name_port_protocol_and_address() {
    assert_changes(
        request("allow allow_rule tls web.example 443 8.8.8.8 public"),
        &[
            (WEB, "same"),
            (PUBLIC, "same"),
            (OTHER, "newly_denied host_not_allowed"),
            ("", "newly_denied not_allowed"),
            ("allow_hosts = 'web.example:8443'", "newly_denied port_not_allowed"),
            ("allow_hosts = 'http://web.example:443'", "newly_denied scheme"),
            ("allow_hosts = 'public'\ndeny_hosts = '.example'", "newly_denied deny_hosts"),
            ("allow_hosts = 'public'\ndeny = '8.8.8.0/24'", "newly_denied deny_rule"),
            (
                "allow_hosts = { host = 'web.example', paths = '/a' }",
                "newly_denied tunnel_not_allowed",
            ),
        ],
    );
    assert_changes(
        request("deny prohibited_class tls web.example 443 10.0.0.5 private"),
        &[
            (WEB, "same"),
            ("mode = 'learn'", "same"),
            (
                "allow_hosts = { host = 'web.example', networks = 'private' }",
                "newly_allowed allow_rule",
            ),
        ],
    );
    let post = json!({ "method": "POST", "path": "/a/b" });
    assert_changes(
        with(request("would_deny host_not_allowed http web.example 80"), post),
        &[
            ("mode = 'learn'", "same"),
            ("allow_hosts = { host = 'web.example:80', paths = '/a' }", "newly_allowed allow_rule"),
            (
                "allow_hosts = { host = 'web.example:80', paths = '/b' }",
                "newly_enforced path_not_allowed",
            ),
        ],
    );
}

#[test]
fn a_look_up_is_judged_by_its_name_unless_a_listed_resolver_would_answer() {
    assert_changes(
        lookup("deny host_not_allowed web.example"),
        &[
            (OTHER, "same"),
            ("", "same"),
            ("allow_hosts = 'ssh://web.example'", "newly_allowed allow_rule"),
            ("resolvers = '10.0.0.2'", "newly_allowed resolver"),
            ("mode = 'learn'", "newly_audited host_not_allowed"),
        ],
    );
    let answered = lookup("allow allow_rule web.example 8.8.8.8 public");
    assert_changes(answered, &[(WEB, "same"), (OTHER, "newly_denied host_not_allowed")]);
    let inside = "allow_hosts = { host = 'web.example', networks = '10.0.0.0/8' }";
    let closed = lookup("deny prohibited_class web.example 10.0.0.5 private");
    assert_changes(closed, &[(WEB, "same"), (inside, "newly_allowed allow_rule")]);
}

#[test]
fn a_connection_to_the_broker_needs_only_a_broker() {
    for words in [
        DNS,
        "allow redirected private tcp 10.0.0.5:443",
        "allow broker loopback tcp 127.0.0.1:41000",
    ] {
        assert_changes(attempt(words), &[(OTHER, "same"), ("", "newly_denied prohibited_class")]);
    }
    assert_changes(attempt(BROKER), &[(OTHER, "newly_denied prohibited_class")]);
    let denied = format!("{OTHER}\ndeny = '10.0.0.0/8'");
    assert_changes(attempt(DNS), &[(&denied, "same")]);
    let redirected = attempt("allow redirected private tcp 10.0.0.5:443");
    assert_changes(redirected, &[(&denied, "newly_denied deny_rule")]);
}

#[test]
fn a_log_of_address_rules_can_be_tried_against_host_rules() {
    assert_changes(attempt("allow resolver private udp 10.0.0.2:53"), &[(WEB, "same")]);
    assert_changes(
        named("web.example", "allow allow_rule public tcp 8.8.8.8:443"),
        &[
            (WEB, "same"),
            ("allow_hosts = '8.8.8.8'", "same"),
            (OTHER, "newly_denied host_not_allowed"),
            (&format!("{WEB}\nresolvers = '10.0.0.2'"), "newly_denied not_allowed"),
        ],
    );
    let quic = named("web.example", "allow allow_rule public udp 8.8.8.8:443");
    assert_changes(quic, &[(WEB, "newly_denied not_allowed")]);
}

#[test]
fn what_no_rule_decided_never_changes() {
    let refusals = [
        request("deny server_name tls web.example 443"),
        request("deny quarantine tls web.example 443"),
        request("deny prohibited_class tls web.example 443"),
        lookup("deny incidental web.example"),
    ];
    for record in noise().into_iter().chain(refusals) {
        assert_changes(record, &[("", "same"), (&format!("{WEB}\n{PUBLIC}"), "same")]);
    }
}

#[test]
fn a_person_sees_the_names_whose_verdicts_change() {
    let records =
        [request("allow allow_rule tcp db.example 5432"), lookup("allow allow_rule db.example")];
    let text = desk(OTHER, records).text("report --against new");
    assert_says(&text, "1 tcp db.example:5432 host_not_allowed curl /agents.slice/a.scope");
    assert_says(&text, "1 dns db.example host_not_allowed /agents.slice/a.scope");
}

#[test]
fn in_audit_mode_deny_hosts_stops_only_a_request_to_the_proxy() {
    let through_proxy = json!({ "via": "proxy" });
    let policy = "version = 1\n[profiles.agent]\nmode = 'audit'\n\
                  allow_hosts = 'public'\ndeny_hosts = 'up.example'";
    let desk = Desk::with(log([
        lookup("deny deny_hosts up.example"),
        named("up.example", "deny not_allowed public tcp 8.8.8.8:443"),
        with(request("allow allow_rule tls up.example 443"), through_proxy),
    ]));
    let changes = &desk.and("policy", policy).json("report --against policy")["changes"];
    assert_eq!([0, 3].map(|index| &changes[index]["count"]), [1, 2], "{changes}");
}
