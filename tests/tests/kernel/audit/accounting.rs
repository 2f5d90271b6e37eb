//! Every attempt has a record or is declared lost, and one workload's flood costs no other its own.

use std::thread;
use std::time::Duration;

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::wire::Request;
use enforcer_tests::{Daemon, EPERM, Record, Records, scaled};

use crate::support::fleet::Fleet;
use crate::support::scan::scan;

fn of(records: &Records, workload: &str) -> Records {
    let own = |record: &&Record| record.text("workload") == Some(workload);
    Records(records.0.iter().filter(own).cloned().collect())
}

/// Stops the daemon once its log accounts for this many attempts. A stop gives the log only a few
/// seconds, which on a slow machine are too few for a large backlog.
#[track_caller]
fn stop_after(daemon: Daemon, attempts: u64) -> Records {
    daemon.await_records("the backlog to be written", |records| records.accounted() >= attempts);
    daemon.stop()
}

fn losses(records: &Records) -> Vec<&str> {
    let mut reasons: Vec<_> = records.of_type("lost").filter_map(|it| it.text("reason")).collect();
    reasons.dedup();
    reasons
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn repeats_are_folded_and_none_is_lost() {
    let fleet = Fleet::new();
    let mut agent = fleet.agent("/agents/a");
    let daemon = fleet.lab.daemon(&fleet.policy(""));
    assert_eq!(agent.flood(Tcp, fleet.site.address(), 15_000), [(EPERM as i32, 15_000)].into());
    let records = stop_after(daemon, 15_000);
    assert_eq!((records.total("connection"), records.total("lost")), (15_000, 0));
    assert!(records.of_type("connection").count() < 1_000);
    assert!(fleet.site.received().is_empty());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_flood_spends_its_own_budget_and_no_other() {
    let fleet = Fleet::new();
    let [mut loud, mut quiet] = ["/agents/loud", "/agents/quiet"].map(|path| fleet.agent(path));
    fleet.lab.set_policy(&fleet.children(""));
    let daemon = fleet.lab.launch().arg("--record-budget=200").start();
    let mut attempts = 0;
    for _ in 0..10 {
        attempts += scan(&fleet, &mut loud, scaled(50_000) as u32);
        assert_eq!(quiet.reach(Tcp, fleet.broker.address()), Ok(()));
        assert_eq!(quiet.reach(Udp, fleet.site.address()), Err(EPERM));
    }
    let records = stop_after(daemon, attempts + 20);
    let (loud, quiet) = (of(&records, "/agents/loud"), of(&records, "/agents/quiet"));
    assert_eq!((quiet.total("connection"), quiet.total("lost")), (20, 0));
    assert_eq!(loud.accounted(), attempts);
    assert!(losses(&loud).contains(&"budget"));
    assert_eq!(records.accounted(), attempts + 20);
    assert!(records.is_contiguous());
    assert!(fleet.site.received().is_empty());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn decisions_wait_for_the_daemon_and_a_flood_leaves_room_for_others() {
    let fleet = Fleet::new();
    let [mut loud, mut quiet] = ["/agents/loud", "/agents/quiet"].map(|path| fleet.agent(path));
    fleet.lab.apply(&fleet.children(""));
    let attempts = scan(&fleet, &mut loud, 60_000);
    let few = scan(&fleet, &mut quiet, 3_000);

    let records = stop_after(fleet.lab.launch().arg("--record-budget=0").start(), attempts + few);
    let (loud, quiet) = (of(&records, "/agents/loud"), of(&records, "/agents/quiet"));
    assert_eq!((quiet.total("connection"), quiet.total("lost")), (few, 0));
    assert!(loud.total("connection") > 15_000 && losses(&loud) == ["buffer_full"]);
    assert_eq!(records.accounted(), attempts + few);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_record_names_a_process_and_a_cgroup_that_ended_while_the_daemon_was_down() {
    let fleet = Fleet::new();
    let container = "c0".repeat(32);
    let path = format!("/agents/docker-{container}.scope");
    let mut agent = fleet.agent(&path);
    let daemon = fleet.lab.daemon(&fleet.children(""));
    assert_eq!(agent.reach(Tcp, fleet.broker.address()), Ok(()));
    let before = daemon.stop();

    let pid = agent.pid();
    assert_eq!(agent.reach(Tcp, fleet.site.address()), Err(EPERM));
    agent.finish();
    fleet.remove(&path);
    // Nor may a change of policy meanwhile take the names away.
    fleet.lab.apply(&fleet.children("record = \"denied\""));
    let after = fleet.lab.launch().start().stop();

    let [first, second] = [&before, &after].map(|it| it.attempts().next().unwrap());
    assert_eq!(second.decision(), "deny not_allowed public");
    assert_eq!((second.number("pid"), second.text("comm")), (Some(pid.into()), Some("probe")));
    assert_eq!((second.text("workload"), second.text("profile")), (Some(&*path), Some("agent")));
    assert_eq!(
        (second.text("unit"), second.text("container")),
        (Some(&path[8..]), Some(&*container))
    );
    assert!(first.text("instance").is_some() && first.text("instance") == second.text("instance"));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_counts_add_up_over_kills_during_a_flood() {
    let fleet = Fleet::new();
    let (lab, to) = (&fleet.lab, fleet.site.address());
    let mut agent = fleet.agent("/agents/a");
    lab.set_policy(&fleet.policy(""));
    let log = lab.directory().join("audit.jsonl");
    let launch = || lab.launch().log(&log).arg("--log-max-size=0").arg("--record-budget=2000");
    launch().start().kill();

    let mut attempts = 0;
    for round in 0..scaled(30).max(3) {
        let daemon = if round % 3 == 0 { launch().spawn() } else { launch().start() };
        thread::scope(|scope| {
            let flood = scope.spawn(|| {
                assert_eq!(agent.ask(Request::Scan { to, times: 40_000 }), Ok(40_000));
                assert_eq!(agent.flood(Udp, to, 1_000), [(EPERM as i32, 1_000)].into());
            });
            thread::sleep(Duration::from_millis(round as u64 * 7 % 50));
            daemon.kill();
            flood.join().unwrap();
        });
        attempts += 41_000;
    }
    let records = stop_after(launch().start(), attempts);
    assert_eq!(records.accounted(), attempts);
    assert!(losses(&records).contains(&"restart") && records.total("connection") > 0);
    assert!(records.is_contiguous());
    assert!(fleet.site.received().is_empty());
}
