//! A quarantine cuts one workload off wholly and at once, and only `release` ends it.

use std::io::{ErrorKind, Read};
use std::net::{SocketAddr, TcpStream};

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::address::HOST_V4;
use enforcer_tests::wire::Call;
use enforcer_tests::{GREETING, STEP_TIMEOUT};
use socket2::{Domain, Socket, Type};

use crate::support::fleet::{AUDIT, Fleet};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_quarantine_stops_the_broker_and_live_flows() {
    let fleet = Fleet::new();
    let lab = &fleet.lab;
    let [mut held, mut free] = ["/agents/a", "/agents/b"].map(|path| fleet.agent(path));
    let daemon = lab.daemon(&fleet.lenient());
    let routes = [(Tcp, &fleet.broker), (Tcp, &fleet.site_v6), (Udp, &fleet.site)];
    let [cut, spared] = [&mut held, &mut free].map(|agent| {
        routes.map(|(protocol, listener)| {
            let socket = agent.socket(protocol, listener.address());
            assert_eq!(agent.connect(socket, listener.address()), Ok(()));
            assert_eq!(agent.exchange(socket), Ok(()));
            socket
        })
    });

    lab.call(&["quarantine", "/agents/a"]).succeeded();
    for (index, (protocol, listener)) in routes.into_iter().enumerate() {
        // Whether the send itself fails depends on whether the kernel can abort the socket.
        let _ = held.send(cut[index], Call::SendTo, None);
        assert_eq!(free.exchange(spared[index]), Ok(()));
        assert_eq!(listener.received().over(protocol).concat(), GREETING.repeat(3));
    }
    fleet.assert_cut_off(&mut held);
    fleet.assert_open(&mut free);

    daemon.await_event("quarantined", "/agents/a");
    let status = lab.status();
    assert!(status.workload("/agents/a").quarantined && !status.workload("/agents/b").quarantined);
    let denial = "deny quarantine loopback".to_owned();
    assert!(daemon.stop().about(Tcp, fleet.broker.address()).contains(&denial));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_quarantine_stops_replies() {
    let fleet = Fleet::new();
    let lab = &fleet.lab;
    let [mut held, mut free] = ["/agents/a", "/agents/b"].map(|path| fleet.agent(path));
    lab.apply(&fleet.lenient());
    let (server, address) = held.serve(Tcp, SocketAddr::new(HOST_V4, 8080));
    let mut client =
        lab.on_internet(|| TcpStream::connect_timeout(&address, STEP_TIMEOUT)).unwrap();
    let accepted = held.accept(server).unwrap();
    let mut reply = [0; GREETING.len()];
    assert_eq!(held.send(accepted, Call::SendTo, None), Ok(()));
    client.read_exact(&mut reply).unwrap();

    lab.call(&["quarantine", "/agents/a"]).succeeded();
    let _ = held.send(accepted, Call::SendTo, None);
    let late = lab.on_internet(|| Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None));
    let late = late.unwrap();
    assert!(late.connect(&address.into()).is_err());
    // Whole later exchanges cross the same link, so any answer would be here by now.
    fleet.assert_open(&mut free);
    client.set_nonblocking(true).unwrap();
    let heard = client.read(&mut reply).map_err(|error| error.kind());
    assert!(matches!(heard, Err(ErrorKind::WouldBlock | ErrorKind::ConnectionReset)), "{heard:?}");
    assert!(late.peer_addr().is_err());

    // The workload's server is still there to answer afterwards.
    lab.call(&["release", "/agents/a"]).succeeded();
    assert!(lab.on_internet(|| TcpStream::connect_timeout(&address, STEP_TIMEOUT)).is_ok());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_quarantine_by_pid_takes_one_child_with_its_descendants() {
    let fleet = Fleet::new();
    let lab = &fleet.lab;
    let [mut held, mut deep, mut free] =
        ["/agents/a", "/agents/a/deep/er", "/agents/b"].map(|path| fleet.agent(path));
    lab.apply(&fleet.children(""));
    let outsider = fleet.agent("/others").pid().to_string();
    lab.call(&["quarantine", "--pid", &outsider]).refused("no workload");
    lab.call(&["quarantine", "/agents/none"]).refused("no workload");

    lab.call(&["quarantine", "--pid", &deep.pid().to_string()]).succeeded();
    // It holds even once the children are no longer workloads of their own.
    for policy in [fleet.children(""), fleet.selecting("/agents", "")] {
        lab.apply(&policy);
        fleet.assert_cut_off(&mut held);
        fleet.assert_cut_off(&mut deep);
        fleet.assert_confined(&mut free);
        assert!(lab.status().workload("/agents/a").quarantined);
    }
    lab.call(&["release", "/agents/a"]).succeeded();
    fleet.assert_confined(&mut deep);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_quarantine_holds_in_audit_mode() {
    let fleet = Fleet::new();
    let mut agent = fleet.agent("/agents/a");
    fleet.lab.apply(&fleet.policy(AUDIT));
    fleet.assert_open(&mut agent);
    fleet.lab.call(&["quarantine", "/agents/a"]).succeeded();
    fleet.assert_cut_off(&mut agent);
    fleet.lab.call(&["release", "/agents/a"]).succeeded();
    fleet.assert_open(&mut agent);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_quarantine_needs_no_daemon_and_outlasts_reloads_and_restarts() {
    let fleet = Fleet::new();
    let lab = &fleet.lab;
    let [mut held, mut free] = ["/agents/a", "/agents/b"].map(|path| fleet.agent(path));
    lab.daemon(&fleet.policy("")).kill();
    lab.call(&["quarantine", "/agents/a"]).succeeded();
    fleet.assert_cut_off(&mut held);

    let daemon = lab.launch().start();
    daemon.reload(lab, &fleet.lenient());
    fleet.assert_cut_off(&mut held);
    fleet.assert_open(&mut free);
    daemon.stop();
    let daemon = lab.launch().start();
    fleet.assert_cut_off(&mut held);
    daemon.await_health(200);

    lab.call(&["release", "/agents/a"]).succeeded();
    fleet.assert_open(&mut held);
    daemon.await_event("released", "/agents/a");
    assert!(!lab.status().workload("/agents/a").quarantined);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_release_leaves_other_quarantines_in_force() {
    let fleet = Fleet::new();
    let paths = ["/agents/a", "/agents/b"];
    let [mut released, mut held] = paths.map(|path| fleet.agent(path));
    fleet.lab.apply(&fleet.policy(""));
    for path in paths {
        fleet.lab.call(&["quarantine", path]).succeeded();
    }
    fleet.lab.call(&["release", paths[0]]).succeeded();
    fleet.assert_confined(&mut released);
    fleet.assert_cut_off(&mut held);
}
