//! End to end: a proxy that allows everything is led to an internal address by a name.

use std::fs;

use enforcer_tests::address::{PRIVATE_V4, PUBLIC_V4};
use enforcer_tests::dns::{Dnsmasq, NameServer, Zone};
use enforcer_tests::{Lab, Origin, Outcome, Squid};
use serde_json::Value;

use crate::support::dns::*;
use crate::support::scene::{Family, assert_silent};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_confined_squid_cannot_be_rebound_and_the_report_tells_the_story() {
    let lab = Lab::new();
    let page = lab.write("site/index.html", "a public page");
    let site = Origin::http(&lab, (PUBLIC_V4, PORT).into(), page.parent().unwrap());
    let service = lab.remote_at((PRIVATE_V4, PORT).into());
    let mut server = Dnsmasq::start(&lab, resolver(Family::V4));
    let broker = lab.run().policy(&policy(server.address(), ""));
    let squid = Squid::start_with(&lab, Some(server.address().ip()), |it| broker.command(it));
    let agent = lab.run().broker(Squid::ADDRESS);
    let fetch =
        || Outcome::of(agent.command("curl").arg("-fsS").arg(format!("http://{NAME}:{PORT}/")));

    server.publish(Zone::of(NAME, &[PUBLIC_V4]));
    assert_eq!(fetch().succeeded(), "a public page");
    server.publish(Zone::of(NAME, &[PRIVATE_V4]));
    squid.wait_for_dns_cache_to_expire();
    let refused = fetch();
    assert!(refused.code == Some(22) && refused.stderr.contains("503"), "{refused:#?}");
    drop(squid);

    assert_silent(&service);
    assert_eq!(site.visits().requests, ["GET /"]);
    assert_eq!(server.queries().iter().filter(|it| *it == "A site.test").count(), 2);
    assert_eq!(lookups(&agent.records()), [""; 0]);
    let records = broker.records();
    let mut found = lookups(&records);
    found.retain(|lookup| lookup.starts_with("site.test A "));
    let answers = ["192.175.48.77/public", "10.0.0.5/private"];
    assert_eq!(found, answers.map(|it| format!("site.test A NOERROR {it}")));
    assert_eq!(alarms(&records), ["site.test flip 10.0.0.5 private 192.175.48.77"]);
    let mut attempts = connects(&records);
    attempts.dedup();
    assert_eq!(attempts, ["allow site.test", "deny site.test rebinding"]);

    let report = |options: &[&str]| {
        Outcome::of(lab.enforcer().arg("report").args(options).arg(broker.log_path())).succeeded()
    };
    let json: Value = serde_json::from_str(&report(&["--json"])).unwrap();
    let log = fs::read_to_string(broker.log_path()).unwrap();
    let steps = json["rebindings"]["rows"][0]["steps"].as_array().expect(&log);
    let story = steps.iter().map(|it| format!("{} {}", it["step"], it["address"]).replace('"', ""));
    assert_eq!(
        story.collect::<Vec<_>>(),
        ["answer 192.175.48.77", "flip 10.0.0.5", "deny 10.0.0.5"]
    );
    assert_eq!(steps[2]["comm"], "squid");
    let text = report(&[]);
    for words in
        ["DNS rebinding: site.test", "192.175.48.77 (public)", "tcp 10.0.0.5:8080", "squid["]
    {
        assert!(text.contains(words), "no `{words}` in:\n{text}");
    }
}
