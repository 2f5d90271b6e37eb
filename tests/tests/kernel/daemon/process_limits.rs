//! The daemon just past the limits of its own process: time, descriptors, connections and file size.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::net::TcpStream;

use enforcer_tests::{Daemon, STEP_TIMEOUT, eventually, tool};
use nix::sys::signal::Signal;

use crate::support::fleet::Fleet;
use crate::support::scan::scan;
use crate::support::stuck::set_limit;

/// Holds the lock that each round of the control loop needs, until the daemon is unhealthy.
fn stall(fleet: &Fleet, daemon: &Daemon) -> File {
    let lock = File::open(fleet.lab.state_dir().join("locks/write")).unwrap();
    lock.lock().unwrap();
    assert!(daemon.await_health(503).contains("the control loop has stalled"));
    assert_eq!(daemon.metric("enforcer_healthy"), 0);
    lock
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn health_fails_for_as_long_as_the_control_loop_is_stalled() {
    let fleet = Fleet::new();
    let mut agent = fleet.agent("/agents/a");
    let daemon = fleet.lab.daemon(&fleet.policy(""));
    let lock = stall(&fleet, &daemon);
    fleet.assert_confined(&mut agent);
    drop(lock);
    daemon.await_health(200);
    fleet.assert_confined(&mut fleet.gated_agent("/agents/new"));
    assert!(daemon.stderr().contains("STALLED"));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_stalled_daemon_can_still_be_stopped() {
    let fleet = Fleet::new();
    let mut agent = fleet.agent("/agents/a");
    let mut daemon = fleet.lab.daemon(&fleet.policy(""));
    let _lock = stall(&fleet, &daemon);
    daemon.signal(Signal::SIGTERM);
    assert_eq!(daemon.await_exit().code(), Some(1));
    fleet.assert_confined(&mut agent);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_daemon_out_of_descriptors_says_so_and_recovers() {
    let fleet = Fleet::new();
    let mut agent = fleet.agent("/agents/a");
    let mut daemon = fleet.lab.daemon(&fleet.policy(""));
    set_limit(&fleet.lab, daemon.pid(), "nofile", "8");
    eventually("a complaint", || daemon.stderr().contains("Too many open files").then_some(()));
    fleet.assert_confined(&mut agent);
    assert!(daemon.is_running() && !daemon.stderr().contains("was removed"));

    set_limit(&fleet.lab, daemon.pid(), "nofile", "1024");
    fleet.assert_confined(&mut fleet.gated_agent("/agents/new"));
    daemon.await_health(200);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn one_connection_too_many_closes_the_oldest_and_never_starves_the_control_loop() {
    for (descriptors, most) in [(4096, 64), (128, 8)] {
        let fleet = Fleet::new();
        let lab = &fleet.lab;
        let mut limited = lab.command(tool("prlimit", "util-linux"));
        limited.arg(format!("--nofile={descriptors}")).arg(lab.enforcer_path());
        lab.set_policy(&fleet.policy(""));
        let daemon = lab.launch().through(limited).start();
        let connect = |_| TcpStream::connect(daemon.metrics_address()).unwrap();
        let mut idle: Vec<_> = (0..=most).map(connect).collect();
        // This is answered only after each of those has been accepted, and takes a place itself.
        daemon.await_health(200);
        idle[0].set_nonblocking(true).unwrap();
        assert_eq!(idle[0].read(&mut [0]).map_err(|error| error.kind()), Ok::<_, ErrorKind>(0));

        idle.extend((0..100).map(connect));
        daemon.reload(lab, &fleet.lenient());
        fleet.assert_open(&mut fleet.gated_agent("/agents/new"));
        assert!(!daemon.stderr().contains("Too many open files"));

        // The newest is closed too, once its time is up.
        let newest = idle.last_mut().unwrap();
        newest.set_read_timeout(Some(STEP_TIMEOUT)).unwrap();
        assert_eq!(newest.read_to_end(&mut Vec::new()).unwrap(), 0);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_request_that_is_too_large_is_refused() {
    let fleet = Fleet::new();
    let daemon = fleet.lab.daemon(&fleet.policy(""));
    let get = |bytes| daemon.get(&format!("/readyz?{}", "x".repeat(bytes))).map(|(code, _)| code);
    assert_eq!(get(15 << 10).unwrap(), 200);
    // With some of the request unread, the answer may give way to a reset.
    assert!(matches!(get(33 << 10), Ok(431) | Err(_)));
    daemon.await_health(200);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_log_at_the_file_size_limit_fails_without_ending_the_daemon() {
    let fleet = Fleet::new();
    let mut agent = fleet.agent("/agents/a");
    let daemon = fleet.lab.daemon(&fleet.policy(""));
    let audit = daemon.worker("audit");
    set_limit(&fleet.lab, audit.0, "fsize", "20000");
    let attempts = scan(&fleet, &mut agent, 200);
    daemon.await_metric("enforcer_sink_failing{sink=\"file\"}", 1);
    assert!(fs::metadata(daemon.log_path()).unwrap().len() <= 20_000);

    set_limit(&fleet.lab, audit.0, "fsize", "unlimited");
    daemon.await_metric("enforcer_sink_failing{sink=\"file\"}", 0);
    assert!(audit.is_alive());
    let records = daemon.stop();
    assert!(records.accounted() == attempts && records.is_contiguous());
}
