//! `run --allow-host`, and a profile's `allow_hosts`.

use enforcer_tests::Outcome;
use enforcer_tests::dns::NameServer;

use crate::support::*;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn one_command_opens_its_sites_and_the_report_joins_the_requests() {
    let web = Web::new();
    let run = web
        .lab
        .run()
        .profile("allow_hosts = ['http://site.test']")
        .arg("--allow-host=http://private.test");
    let run = run.arg("--fail-on-deny");
    let sh = |script: &str| Outcome::of(run.command("sh").args(["-c", script]));
    let fetch =
        r#"curl -s site.test; curl -s "$ENFORCER_BROKER/fetch" -d '{"url":"http://site.test"}'"#;
    assert!(sh(fetch).succeeded().starts_with(r#"a page{"body":"a page""#));
    sh("curl -s other.test private.test").refused("--allow-host http://other.test");
    assert_eq!([&web.site, &web.other, &web.private].map(|it| it.requests().len()), [2, 0, 0]);

    let records = run.records();
    for request in records.of_type("request") {
        let same = |it: &&enforcer_tests::Record| it.text("instance") == request.text("instance");
        let own = records.attempts().find(same).expect("the agent's own record");
        assert_eq!(
            (own.text("reason"), own.text("workload")),
            (Some("broker"), request.text("workload"))
        );
    }
    assert_eq!(records.of_type("request").count(), 4);
    let report = web.lab.call(&["report", run.log_path().to_str().unwrap()]).succeeded();
    let row = report.lines().find(|line| line.contains("other.test")).unwrap_or(&report);
    assert!(row.contains("host_not_allowed") && row.contains("enforcer-run-"), "{report}");
    assert!(report.contains("the broker allowed 2 requests, and refused 2"), "{report}");
    assert!(!report.contains("the log starts at"), "{report}");
    assert!(web.lab.run_cgroups().is_empty());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_broker_sees_through_the_policys_nat64_prefix() {
    let mut web = Web::new();
    web.dns.publish(zone().host("gateway.test", 0, &["2620:4f:8000:64::a00:5".parse().unwrap()]));
    let run = web.lab.run().policy(
        "version = 1\nnat64_prefixes = ['2620:4f:8000:64::/96']\nprofiles.p.allow_hosts = ['http://public']",
    );
    Outcome::of(run.command("curl").args(["-s", "gateway.test", "site.test"])).succeeded();
    assert_eq!(
        requests(&run.records()),
        ["deny prohibited_class gateway.test", "allow allow_rule site.test"]
    );
}
