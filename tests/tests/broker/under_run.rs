//! `run --allow-host`, and a profile's `allow_hosts`.

use std::fs;
use std::net::SocketAddr;

use enforcer_tests::Protocol::Tcp;
use enforcer_tests::address::PUBLIC_V4;
use enforcer_tests::dns::NameServer;
use enforcer_tests::{EPERM, Errno, Outcome, eventually};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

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
fn the_broker_is_confined_needs_its_token_and_leaves_no_network_when_it_dies() {
    let web = Web::new();
    let mut agent = web.lab.run().arg("--allow-host=http://site.test").start();
    let environment = fs::read_to_string(format!("/proc/{}/environ", agent.pid())).unwrap();
    let proxy = environment.split('\0').find_map(|it| it.strip_prefix("http_proxy=")).unwrap();
    let address: SocketAddr = proxy.rsplit('@').next().unwrap().parse().unwrap();
    let curl = |proxy: &str| {
        Outcome::of(web.lab.command("curl").args(["-s", "-x", proxy, "site.test"])).stdout
    };
    assert!(curl(&address.to_string()).contains("unauthenticated"));
    assert_eq!(curl(proxy), "a page");

    let members =
        |it: &enforcer_tests::Cgroup| fs::read_to_string(it.path().join("cgroup.procs")).unwrap();
    let own = agent.pid().to_string();
    let cgroup = web.lab.run_cgroups().into_iter().find(|it| members(it).trim() != own).unwrap();
    let pid: i32 = members(&cgroup).trim().parse().unwrap();
    assert!(
        fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains("Uid:\t65533\t65533")
    );
    let mut beside = web.lab.probe_in(&cgroup);
    assert_eq!(beside.reach(Tcp, "10.0.0.5:80".parse().unwrap()), Err(EPERM));
    beside.finish();

    kill(Pid::from_raw(pid), Signal::SIGKILL).unwrap();
    eventually("the broker to die", || (!cgroup.is_populated()).then_some(()));
    assert_eq!(agent.reach(Tcp, address), Err(Errno::ECONNREFUSED));
    assert_eq!(agent.reach(Tcp, (PUBLIC_V4, 80).into()), Err(EPERM));
    assert_eq!((web.site.requests().len(), web.private.requests().len()), (1, 0));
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

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_reload_closes_and_opens_a_network_for_the_broker_too() {
    let web = Web::new();
    let policy = |deny: &str| {
        format!("version = 1\n[profiles.p]\nallow_hosts = ['http://site.test']\ndeny = [{deny}]")
    };
    web.lab.set_policy(&policy(""));
    let mut agent = web.lab.run().arg("--policy").arg(web.lab.policy_path()).start();
    let pid = agent.pid().to_string();
    let environment = fs::read_to_string(format!("/proc/{pid}/environ")).unwrap();
    let proxy = environment.split('\0').find_map(|pair| pair.strip_prefix("http_proxy=")).unwrap();
    let visit =
        || Outcome::of(web.lab.command("curl").args(["-s", "-x", proxy, "site.test"])).stdout;
    let reload = |deny: &str| {
        web.lab.set_policy(&policy(deny));
        web.lab.call(&["reload", "--pid", &pid]).succeeded();
    };
    assert_eq!(visit(), "a page");

    reload(&format!("'{PUBLIC_V4}/32'"));
    eventually("the broker to refuse", || visit().contains("prohibited_class").then_some(()));
    reload("");
    eventually("the broker to allow", || (visit() == "a page").then_some(()));
    assert_eq!(web.site.requests().len(), 2);
    assert!(requests(&agent.finish()).contains(&"deny prohibited_class site.test".into()));
}
