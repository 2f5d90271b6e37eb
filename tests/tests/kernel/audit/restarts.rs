//! An audit process that dies or hangs is replaced, and the counts stay exact.

use std::thread;
use std::time::Duration;

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::wire::Request;
use enforcer_tests::worker::Process;
use enforcer_tests::{EPERM, Probe, Records, eventually, scaled, tool};
use nix::sys::signal::Signal;

use crate::support::fleet::Fleet;

/// Kills the audit during each of several floods. Gives the numbers of kills and of attempts.
fn kill_during_floods(fleet: &Fleet, controller: Process, agent: &mut Probe) -> (u64, u64) {
    let (to, kills) = (fleet.site.address(), scaled(6).max(2) as u64);
    for round in 0..kills {
        let audit = controller.worker("audit");
        thread::scope(|scope| {
            scope.spawn(|| {
                assert_eq!(agent.ask(Request::Scan { to, times: 20_000 }), Ok(20_000));
                assert_eq!(agent.flood(Udp, to, 1_000), [(EPERM as i32, 1_000)].into());
            });
            thread::sleep(Duration::from_millis(15 + round * 11));
            audit.signal(Signal::SIGKILL);
        });
        eventually("the audit to die", || (!audit.is_alive()).then_some(()));
    }
    (kills, kills * 21_000)
}

#[track_caller]
fn assert_exact(fleet: &Fleet, records: &Records, attempts: u64) {
    assert_eq!(records.accounted(), attempts);
    assert!(records.is_contiguous() && records.total("connection") > 0);
    assert!(fleet.site.received().is_empty());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_daemons_counts_add_up_over_kills_of_its_audit() {
    let fleet = Fleet::new();
    let mut agent = fleet.agent("/agents/a");
    fleet.lab.set_policy(&fleet.policy(""));
    let daemon = fleet.lab.launch().arg("--log-max-size=0").arg("--record-budget=2000").start();
    let (kills, attempts) = kill_during_floods(&fleet, Process(daemon.pid()), &mut agent);
    daemon.await_metric("enforcer_audit_restarts_total", kills);
    daemon.await_records("the backlog to be written", |records| records.accounted() >= attempts);
    assert_exact(&fleet, &daemon.stop(), attempts);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_runs_counts_add_up_over_kills_of_its_audit() {
    let fleet = Fleet::new();
    let mut agent = fleet.lab.run().arg("--record-budget=2000").start();
    let run = Process(agent.process().id());
    let (_, attempts) = kill_during_floods(&fleet, run, &mut agent);
    assert_exact(&fleet, &agent.finish(), attempts);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_audit_that_hangs_delays_no_reload_and_is_replaced() {
    let fleet = Fleet::new();
    let (lab, mut agent) = (&fleet.lab, fleet.agent("/agents/a"));
    let daemon = lab.daemon(&fleet.lenient());
    let audit = daemon.worker("audit");
    audit.signal(Signal::SIGSTOP);

    lab.set_policy(&fleet.policy(""));
    lab.call(&["reload"]).succeeded();
    assert_eq!(agent.reach(Tcp, fleet.site.address()), Err(EPERM));
    assert!(audit.is_alive());

    let denied = |records: &Records| records.about(Tcp, fleet.site.address()).len() == 1;
    let records = daemon.await_records("another audit to write the denial", denied);
    assert!(daemon.stderr().contains("stalled") && !audit.is_alive(), "{}", daemon.stderr());
    // The record of the reload went to the audit that hung, so it is declared lost.
    let declared = records.of_type("lost").filter_map(|lost| lost.number("other_records"));
    assert!(declared.sum::<u64>() >= 1 && records.is_contiguous());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_audit_ends_with_a_controller_that_is_killed() {
    let fleet = Fleet::new();
    let daemon = fleet.lab.daemon(&fleet.policy(""));
    let audit = daemon.worker("audit");
    audit.signal(Signal::SIGSTOP);
    daemon.kill();
    eventually("the audit to end", || (!audit.is_alive()).then_some(()));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_daemon_whose_audit_cannot_start_says_why_and_leaves_the_policy_in_force() {
    let fleet = Fleet::new();
    let (lab, mut agent) = (&fleet.lab, fleet.agent("/agents/a"));
    lab.set_policy(&fleet.policy(""));
    let mut strace = lab.command(tool("strace", "strace"));
    // A worker's first act, which the controller never makes.
    strace.args([
        "-f",
        "--output=/dev/null",
        "--inject=close_range:error=EIO",
        lab.enforcer_path(),
    ]);
    let mut daemon = lab.launch().through(strace).spawn();
    assert_eq!(daemon.await_exit().code(), Some(1));
    assert!(daemon.stderr().contains("cannot close inherited"), "{}", daemon.stderr());
    fleet.assert_confined(&mut agent);
}
