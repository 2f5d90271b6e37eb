//! The daemon records each flow that it revokes, and says when it could only stop one.

use std::os::unix::process::CommandExt;

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::address::*;
use enforcer_tests::wire::Call;
use enforcer_tests::{Daemon, EPERM, Errno, GREETING, Lab, Listener, Probe, Record};

use crate::support::flows::*;

fn await_revoked(daemon: &Daemon, aborted: bool) -> Record {
    let wanted = |it: &&Record| it.0["aborted"] == aborted && it.text("workload") == Some(AGENTS);
    let records = daemon
        .await_records("a revoked flow", |it| it.events("revoked").any(|record| wanted(&record)));
    records.events("revoked").find(wanted).expect("the record").clone()
}

/// An agent in the lab's other network namespace, and two listeners that it has a route to.
fn elsewhere(lab: &Lab) -> (Probe, [Listener; 2]) {
    let command = lab.command_in(&agents(lab), lab.probe_path());
    (lab.on_internet(|| Probe::spawn(command)), [HOST_V4; 2].map(|it| lab.local(it)))
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_reload_records_the_flows_that_it_aborts() {
    let lab = Lab::new();
    let site = lab.remote(PUBLIC_V4);
    let mut agent = lab.probe_in(&agents(&lab));
    let daemon = lab.daemon(&policy(&allow(&[site.address()])));
    let sockets = [Tcp; 3].map(|it| flow(&mut agent, it, site.address()));

    daemon.reload(&lab, &policy(""));

    let record = await_revoked(&daemon, true);
    assert_eq!((record.destination(), record.number("flows")), (Some(site.address()), Some(3)));
    assert_aborted(&mut agent, &sockets);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_flows_that_a_quarantine_aborts_are_recorded_after_it() {
    let lab = Lab::new();
    let site = lab.remote(PUBLIC_V4);
    let mut agent = lab.probe_in(&agents(&lab));
    let daemon = lab.daemon(&policy(&allow(&[site.address()])));
    let sockets = [Tcp; 3].map(|protocol| flow(&mut agent, protocol, site.address()));

    lab.call(&["quarantine", AGENTS]).succeeded();

    let record = await_revoked(&daemon, true);
    assert_eq!((record.destination(), record.number("flows")), (Some(site.address()), Some(3)));
    assert!(daemon.await_event("quarantined", AGENTS).number("seq") < record.number("seq"));
    assert_aborted(&mut agent, &sockets);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_flow_in_another_namespace_is_aborted_given_the_privilege() {
    let lab = Lab::new();
    let (mut agent, [kept, removed]) = elsewhere(&lab);
    lab.set_policy(&policy(&allow(&[kept.address(), removed.address()])));
    let daemon = lab.launch().arg("--enter-namespaces").start();
    let [staying, going] = [&kept, &removed].map(|it| flows(&mut agent, it.address()));

    daemon.reload(&lab, &policy(&allow(&[kept.address()])));

    assert_eq!(await_revoked(&daemon, true).destination(), Some(removed.address()));
    assert_aborted(&mut agent, &going);
    assert_alive(&mut agent, &staying);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn without_the_privilege_it_is_stopped_and_the_record_says_so() {
    let lab = Lab::new();
    let (mut agent, [kept, removed]) = elsewhere(&lab);
    let daemon = lab.daemon(&policy(&allow(&[kept.address(), removed.address()])));
    let staying = flows(&mut agent, kept.address());
    let [stream, datagrams] = [Tcp, Udp].map(|it| flow(&mut agent, it, removed.address()));

    daemon.reload(&lab, &policy(&allow(&[kept.address()])));

    let record = await_revoked(&daemon, false);
    assert!(format!("{record:?}").contains("--enter-namespaces"), "{record:?}");
    assert_eq!(record.destination(), None);
    assert_eq!(agent.send(stream, Call::SendTo, None), Ok(()));
    assert_eq!(agent.send(datagrams, Call::SendTo, None), Err(EPERM));
    // Nor does a failed connect to an allowed address bring the old peer back.
    daemon.reload(&lab, &policy(&allow(&[kept.address(), (PUBLIC_V4, 9).into()])));
    assert_eq!(agent.connect(datagrams, (PUBLIC_V4, 9).into()), Err(Errno::ENETUNREACH));
    assert_eq!(agent.send(datagrams, Call::SendTo, None), Err(EPERM));

    let received = removed.received();
    assert_eq!([received.tcp, received.udp], [[GREETING]; 2]);
    assert_alive(&mut agent, &staying);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_daemon_that_cannot_read_a_udp_socket_aborts_it_only_where_no_hook_rewrites() {
    let lab = Lab::new();
    let [backend, site] = [PUBLIC_V4, OTHER_PUBLIC_V4].map(|it| lab.remote(it));
    lab.add_remote_address(PRIVATE_V4);
    let [service, old_service] = [1, 2].map(|port| (PRIVATE_V4, port).into());
    let mut command = lab.command_in(&agents(&lab), lab.probe_path());
    command.uid(65534).gid(65534);
    let mut agent = Probe::spawn(command);
    let daemon = lab.daemon(&policy(&allow(&[site.address()])));
    let plain = flow(&mut agent, Udp, site.address());
    daemon.reload(&lab, &policy(&allow(&[service, old_service])));
    await_revoked(&daemon, true);
    assert_aborted(&mut agent, &[plain]);

    let _rewrites = [service, old_service].map(|it| lab.redirect(it, backend.address()));
    let [staying, going] = [service, old_service].map(|it| flow(&mut agent, Udp, it));
    daemon.reload(&lab, &policy(&allow(&[service])));

    assert!(format!("{:?}", await_revoked(&daemon, false)).contains("rewritten"));
    assert_eq!(agent.send(going, Call::SendTo, None), Err(EPERM));
    assert_alive(&mut agent, &[staying]);
}
