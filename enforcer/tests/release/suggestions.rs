//! A suggestion from a log of the release's `run` gives the command what it used, and nothing that
//! its broker did.

use policy::Profile;

use crate::Call;

fn suggested(logs: &str) -> Profile {
    let text = Call::today(&format!("report --suggest {logs}")).stdout;
    let profiles = policy::parse(text.as_bytes()).unwrap().policy.profiles;
    <[_; 1]>::try_from(profiles).map(|[only]| only).unwrap()
}

fn closed() -> Profile {
    Profile { inbound: false, ..Profile::new("run") }
}

#[test]
fn a_run_with_allow_host_gives_the_sites_that_it_used_and_nothing_else() {
    let sites = ["api.example.org", "http://www.example.org"].map(|site| site.parse().unwrap());
    let expected = Profile { allow_hosts: sites.into(), ..closed() };
    assert_eq!(suggested("logs/run-allow-host.jsonl"), expected);
}

#[test]
fn a_run_whose_broker_refused_everything_gives_nothing() {
    assert_eq!(suggested("logs/run-all-refused.jsonl"), closed());
}

#[test]
fn a_run_without_a_broker_keeps_its_own_resolver_and_addresses_beside_one_with() {
    let alone = suggested("logs/run-audit.jsonl");
    assert_eq!((alone.resolvers.len(), alone.allow.len()), (1, 2));
    let both = suggested("logs/run-allow-host.jsonl logs/run-audit.jsonl");
    assert_eq!(Profile { allow_hosts: Vec::new(), ..both }, alone);
}
