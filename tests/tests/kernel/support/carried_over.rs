//! What must outlast a change of layout, whichever release made the earlier one.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use enforcer_tests::Protocol::Tcp;
use enforcer_tests::address::{HOST_V4, LOOPBACK_V4, OTHER_PUBLIC_V4, PRIVATE_V4};
use enforcer_tests::wire::Request;
use enforcer_tests::{EPERM, GREETING, Outcome, STEP_TIMEOUT};
use serde_json::json;

use crate::support::fleet::{Fleet, HOOKS, allowing, reaches};

/// More than a workload's share of the ring buffer.
const FLOOD: u32 = 25_000;

/// `earlier` gives the earlier release's `enforcer`, and `age` is called once that has stopped.
pub fn assert_all_is_carried_over(
    fleet: &Fleet,
    earlier: impl Fn() -> Command,
    age: impl FnOnce(),
) {
    let (lab, site, service) =
        (&fleet.lab, fleet.site.address(), SocketAddr::new(PRIVATE_V4, 3128));
    let _hook = lab.redirect_in(&fleet.cgroup("/agents"), service, fleet.broker.address());
    let [mut agent, mut held, mut ended] =
        ["a", "held", "ended"].map(|it| fleet.agent(&format!("/agents/{it}")));
    let keys =
        format!("own_loopback = true\nrecord = \"denied\"\nallow = [{{ to = \"{PRIVATE_V4}\" }}]");
    lab.set_policy(&fleet.policy(&keys));
    let log = lab.directory().join("audit.jsonl");
    let launch = || lab.launch().log(&log).arg("--record-budget=0");
    let daemon = launch().through(earlier()).start();

    let (listener, address) = agent.serve(Tcp, SocketAddr::new(HOST_V4, 8080));
    let mut client =
        lab.on_internet(|| TcpStream::connect_timeout(&address, STEP_TIMEOUT)).unwrap();
    let accepted = agent.accept(listener).unwrap();
    let (_, own) = agent.serve(Tcp, SocketAddr::new(LOOPBACK_V4, 8081));
    let rewritten = agent.socket(Tcp, service);
    assert_eq!(agent.connect(rewritten, service).and_then(|()| agent.exchange(rewritten)), Ok(()));
    Outcome::of(earlier().args(["quarantine", "/agents/held"])).succeeded();
    assert_eq!(agent.reach(Tcp, site), Err(EPERM));
    daemon.await_records("the first denial", |it| it.attempts().count() == 1);
    daemon.kill();

    // No daemon reads these.
    assert_eq!(ended.reach(Tcp, site), Err(EPERM));
    ended.finish();
    fleet.remove("/agents/ended");
    assert_eq!(agent.ask(Request::Scan { to: site, times: FLOOD }), Ok(FLOOD));
    age();
    let daemon = launch().start();

    assert_eq!(fleet.cgroup("/agents/a").programs(), HOOKS);
    client.set_read_timeout(Some(STEP_TIMEOUT)).unwrap();
    client.write_all(GREETING.as_bytes()).unwrap();
    assert_eq!([accepted, rewritten].map(|socket| agent.exchange(socket)), [Ok(()); 2]);
    client.read_exact(&mut [0; GREETING.len()]).unwrap();
    let caller = agent.socket(Tcp, own);
    assert_eq!(agent.connect(caller, own), Ok(()));
    let denials = u64::from(FLOOD) + 2;
    assert_eq!(lab.status().workload("/agents/a").denied, denials - 1);
    let series = r#"enforcer_decisions_total{profile="agent",verdict="deny",reason="not_allowed"}"#;
    assert_eq!(daemon.metric(series), denials);
    daemon.await_records("every denial", |it| it.accounted() >= denials);

    let records = daemon.stop();
    assert!(records.accounted() == denials && records.total("lost") > 0 && records.is_contiguous());
    assert!(records.attempts().all(|it| it.text("profile") == Some("agent")));
    assert!(records.attempts().any(|it| it.text("workload") == Some("/agents/ended")));
    fleet.assert_cut_off(&mut held);
    fleet.assert_confined(&mut agent);
}

/// The same on a node, where the new daemon starts before the API server has answered.
pub fn assert_the_cluster_is_carried_over(fleet: &Fleet, earlier: Command, age: impl FnOnce()) {
    let lab = &fleet.lab;
    let (broker, other_pod) = (lab.remote(PRIVATE_V4), lab.remote(OTHER_PUBLIC_V4));
    let about =
        |name| json!({ "name": name, "namespace": "ns", "uid": name, "labels": { "a": "b" } });
    let ports = [json!({ "port": broker.address().port(), "protocol": "TCP" })];
    let api = lab.api_server(vec![
        ("pods", json!({ "metadata": about("agent"), "spec": { "nodeName": "n", "containers": [] } })),
        ("services", json!({ "metadata": about("proxy"), "spec": { "clusterIPs": [PRIVATE_V4], "ports": ports } })),
        ("nodes", json!({ "metadata": about("n"), "spec": { "podCIDRs": [format!("{OTHER_PUBLIC_V4}/32")] } })),
    ]);
    lab.set_policy(&format!(
        "version = 1\n[profiles.p]\npods = [{{ namespace = \"ns\", labels = {{ a = \"b\" }} }}]\n\
         brokers = [\"service:ns/proxy:{}\"]\nallow = [{{ to = \"public\" }}]",
        broker.address().port()
    ));
    let config = api.config.clone();
    let start = |mut command: Command| {
        command.env("KUBECONFIG", &config);
        lab.launch().through(command).arg("--node=n").start()
    };
    let daemon = start(earlier);
    let mut agent = fleet.gated_agent("/kubepods/podagent/container");
    let lasting = agent.socket(Tcp, broker.address());
    assert_eq!(agent.connect(lasting, broker.address()), Ok(()));
    daemon.stop();
    drop(api);

    age();
    let _daemon = start(lab.enforcer());
    assert_eq!(lab.status().names(), ["/kubepods/podagent"]);
    assert_eq!(fleet.cgroup("/kubepods/podagent").programs(), HOOKS);
    assert_eq!(agent.exchange(lasting), Ok(()));
    assert_eq!([&fleet.site, &other_pod].map(|it| reaches(&mut agent, it)), [true, false]);
}

/// The new policy selects a slice in place of one cgroup, and no longer selects another slice.
pub fn assert_nothing_left_behind_is_opened(
    fleet: &Fleet,
    earlier: impl Fn() -> Command,
    age: impl FnOnce(),
) {
    let lab = &fleet.lab;
    let [mut held, mut left, mut moved] =
        ["/left/held", "/left/other", "/t/a"].map(|it| fleet.agent(it));
    let split = "workloads = \"children\"\n";
    let before = fleet.selecting("/t/a", "") + &fleet.profile("left", "/left", split);
    lab.apply_through(earlier(), &before).succeeded();
    Outcome::of(earlier().args(["quarantine", "/left/held"])).succeeded();
    fleet.assert_cut_off(&mut held);
    age();

    let after =
        fleet.selecting("/t", &(split.to_owned() + &allowing(&[&fleet.site, &fleet.site_v6])));
    // What is not in use is swept away once the records have been read.
    lab.daemon(&after).stop();
    lab.apply(&after);
    fleet.assert_open(&mut moved);
    fleet.assert_cut_off(&mut held);
    fleet.assert_confined(&mut left);
    assert!(lab.call(&["verify"]).succeeded().contains("UNPROVEN /left keeps"));

    lab.call(&["release", "/left/held"]).succeeded();
    fleet.assert_confined(&mut held);
    lab.call(&["quarantine", "/left/other"]).refused("help: quarantine /left");
    lab.call(&["quarantine", "/left"]).succeeded();
    fleet.assert_cut_off(&mut left);
    fleet.assert_open(&mut moved);
}
