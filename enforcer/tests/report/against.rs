//! Replaying a log through another policy.

use super::*;

fn replay(keys: &str, attempts: &[&str]) -> Desk {
    let counted = |(words, count): (&&str, u64)| with(attempt(words), json!({ "count": count }));
    Desk::with(log(attempts.iter().zip([1, 10, 100, 1000]).map(counted)))
        .and("new", format!("version = 1\n[profiles.agent]\n{keys}"))
}

fn changes(desk: &Desk) -> Vec<u64> {
    let report = desk.json("report --against new");
    report["changes"].as_array().unwrap().iter().map(|it| it["count"].as_u64().unwrap()).collect()
}

#[test]
fn changes_are_listed_in_each_direction() {
    let attempts = [
        BROKER,
        "deny not_allowed public tcp 8.8.8.8:443",
        "would_deny prohibited_class private tcp 10.0.0.5:22",
        "deny not_allowed public udp 8.8.8.8:53",
    ];
    let keys = r#"allow = [{ to = "public", ports = [443] }]"#;
    assert_eq!(changes(&replay(keys, &attempts)), [1, 10, 100, 0]);
    assert_eq!(changes(&replay("mode = 'audit'", &attempts)), [1, 0, 0, 1010]);
    let text = replay(keys, &attempts).text("report --against new");
    assert_says(&text, "1,111 attempts replayed: 111 with a new verdict, 1,000 the same");
    assert_says(&text, "1 tcp 127.0.0.1:3128 loopback prohibited_class curl");
}

#[test]
fn the_record_supplies_what_a_policy_cannot_tell() {
    let attempts = [
        "allow inbound private tcp 10.0.0.9:50000",
        "allow own_loopback loopback tcp 127.0.0.1:8000",
        "deny prohibited_class host tcp 8.8.4.4:22",
        "deny quarantine public tcp 8.8.8.8:443",
    ];
    let open = "allow = [{ to = 'public' }]\n";
    assert_eq!(changes(&replay(&format!("{open}own_loopback = true"), &attempts)), [0; 4]);
    assert_eq!(changes(&replay(&format!("{open}inbound = false"), &attempts)), [11, 0, 0, 0]);
}

#[test]
fn what_cannot_be_judged_is_said() {
    let desk = replay("own_loopback = true", &["deny prohibited_class loopback tcp 127.0.0.1:80"]);
    assert_says(&desk.text("report --against new"), "1 loopback attempt taken as denied");
    let desk = desk.and("other", "version = 1\n[profiles.x]").and("bad", "version = 2");
    assert_says(&desk.text("report --against other"), "no profile agent: 1 attempt not replayed");
    desk.refuses("report --against bad", 1, "it is not valid");
}
