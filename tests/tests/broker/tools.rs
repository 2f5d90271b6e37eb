//! Named tools: arguments stay in their places, and the credential stays with the broker.

use enforcer_tests::site::respond;
use serde_json::json;

use crate::support::*;

const TOOLS: &str = "[tenants.one.tools.get_issue]
origin = 'http://site.test'
method = 'GET'
path = '/repos/{repo}/issues/{number}?q={search}'
arguments = { repo = 'word', number = 'integer', search = 'text' }
credential = { file = 'secret', header = 'X-Key' }

[tenants.one.tools.comment]
origin = 'http://site.test'
method = 'POST'
path = '/comments/{number}'
arguments = { number = 'integer', body = 'text' }";

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn arguments_cannot_leave_their_places_and_the_credential_is_never_shown() {
    let web = Web::answering(|_, stream| respond(stream, TEXT, "your key is s3cret"));
    web.lab.write("secret", "s3cret");
    let broker = web.broker(TOOLS);
    let get_issue =
        |repo, number| json!({ "repo": repo, "number": number, "search": "a&admin=1#/../{repo}" });
    let mut wrong = Vec::from(
        ["..", ".", "", "a/b", "a?b", "a%2fb", "@other.test", "é"]
            .map(|it| get_issue(it, json!(1))),
    );
    wrong.extend([json!(-1), json!("1/../2"), json!(1.5)].map(|number| get_issue("r", number)));
    wrong.extend([json!({}), json!({ "repo": "r", "number": 1, "url": "http://other.test" })]);
    for arguments in wrong {
        assert_eq!(
            gist(&broker.call("/tools/get_issue", arguments.clone())),
            "bad_argument",
            "{arguments}"
        );
    }
    assert_eq!(gist(&broker.call("/tools/delete", json!({}))), "unknown_tool");
    assert_eq!(fetch(&broker, "http://site.test/"), "host_not_allowed");
    assert!(web.site.requests().is_empty());

    assert_eq!(
        gist(&broker.call("/tools/get_issue", get_issue("r.rs", json!(7)))),
        "your key is [credential]"
    );
    broker.call("/tools/comment", json!({ "number": 7, "body": "\"}" }));
    let [get, post] = &web.site.requests()[..] else { panic!("two requests") };
    assert!(
        get.starts_with("GET /repos/r.rs/issues/7?q=a%26admin%3D1%23%2F..%2F%7Brepo%7D "),
        "{get}"
    );
    assert!(get.contains("x-key: s3cret") && !post.contains("s3cret"));
    assert!(post.starts_with("POST /comments/7 ") && post.ends_with(r#"{"body":"\"}"}"#), "{post}");
    let records = broker.stop();
    assert_eq!(records.0.last().unwrap().text("tool"), Some("comment"));
    assert!(!format!("{records:?}").contains("s3cret"));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_tool_follows_no_redirect_and_is_found_under_any_name_of_the_broker() {
    let web = Web::answering(|_, stream| respond(stream, "307 Go\nLocation: /admin", ""));
    let tool =
        "tenants.one.tools.poke = { origin = 'http://site.test', method = 'POST', path = '/' }";
    let broker = web.broker(&format!("limits.redirects = 5\n{tool}"));
    assert_eq!(broker.call("http://broker:3129/tools/poke", json!({}))["status"], 307);
    let [only] = &web.site.requests()[..] else { panic!("one request") };
    assert!(only.contains("content-length: 0"), "{only}");
}
