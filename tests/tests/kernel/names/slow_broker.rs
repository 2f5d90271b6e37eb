//! A reload whose rules the broker is slow to take.

use std::fs;
use std::path::Path;

use enforcer_tests::Protocol::Tcp;
use enforcer_tests::dns::RecordType;
use enforcer_tests::{Daemon, EPERM, GREETING, eventually};
use nix::libc::SYS_sendmsg;
use nix::sys::signal::Signal;

use crate::support::names::*;

/// It allows `db.test`, and has more rules than a socket's buffer holds.
fn long_policy() -> String {
    let filler = String::from_iter((0..5000).map(|id| format!("'site-{id}.example', ")));
    policy(&format!("allow_hosts = [{filler}'tcp://db.test:{PORT}']"))
}

/// Whether a write to a broker is blocked, and the controller has done all that it will do meanwhile.
fn is_at_rest_with_orders_unwritten(daemon: &Daemon) -> bool {
    let tasks = Path::new("/proc").join(daemon.pid().to_string()).join("task");
    let read = |task: &Path, file| fs::read_to_string(task.join(file)).unwrap_or_default();
    let is_writing = |task: &Path| {
        read(task, "comm") == "broker-orders\n"
            && read(task, "syscall").starts_with(&format!("{SYS_sendmsg} "))
    };
    fs::read_dir(&tasks).unwrap().flatten().any(|task| is_writing(&task.path()))
        && read(&tasks.join(daemon.pid().to_string()), "status").contains("State:\tS")
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_daemon_that_is_killed_while_it_sends_new_rules_leaves_names_working() {
    let named = Named::new();
    let daemon = named.lab.daemon(&policy(DB));
    let (mut agent, broker) = (named.agent("/agents/a"), named.brokers()[0]);
    broker.signal(Signal::SIGSTOP);
    named.lab.set_policy(&long_policy());
    eventually("the rules to wait", || is_at_rest_with_orders_unwritten(&daemon).then_some(()));
    daemon.kill();
    broker.signal(Signal::SIGCONT);

    open(&mut agent, "db.test");
    assert_eq!(named.db.received().tcp, [GREETING]);
    assert_eq!(ask(&mut agent, "other.test", RecordType::A), (NXDOMAIN, vec![]));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_broker_that_takes_no_rules_does_not_keep_a_reload_out_of_the_kernel() {
    let named = Named::new();
    let to = named.private.address();
    let direct = format!("allow = [{{ to = '{}/32', ports = [{PORT}] }}]", to.ip());
    let daemon = named.lab.daemon(&policy(&format!("{DB}\n{direct}")));
    let (mut agent, broker) = (named.agent("/agents/a"), named.brokers()[0]);
    assert_eq!(agent.reach(Tcp, to), Ok(()));
    broker.signal(Signal::SIGSTOP);
    daemon.reload(&named.lab, &long_policy());
    assert_eq!(agent.reach(Tcp, to), Err(EPERM));
    assert_eq!(named.private.received().tcp, [GREETING]);

    broker.signal(Signal::SIGCONT);
    open(&mut agent, "db.test");
}
