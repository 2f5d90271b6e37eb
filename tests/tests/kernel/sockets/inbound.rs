//! A workload may answer whoever connects to it, and that gives it no way to call back.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use enforcer_tests::Protocol::Tcp;
use enforcer_tests::address::*;
use enforcer_tests::wire::{Call, Handle};
use enforcer_tests::{Confined, EPERM, GREETING, Lab, STEP_TIMEOUT};
use socket2::{Domain, Socket, Type};

use crate::support::scene::{Family, assert_silent};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_reply_is_allowed_and_connecting_back_is_not() {
    for family in Family::each() {
        let lab = Lab::new();
        let caller = lab.remote(family.pick(GATEWAY_V4, GATEWAY_V6));
        let mut agent = lab.run().start();
        let (server, address) = serve(&mut agent, family);

        let clients = [(); 2].map(|()| {
            let client = lab.on_internet(|| TcpStream::connect_timeout(&address, STEP_TIMEOUT));
            let mut client = client.unwrap();
            client.set_read_timeout(Some(STEP_TIMEOUT)).unwrap();
            let accepted = agent.accept(server).unwrap();
            for _ in 0..3 {
                client.write_all(GREETING.as_bytes()).unwrap();
                assert_eq!(agent.echo(accepted), Ok(()));
                assert_eq!(agent.send(accepted, Call::SendTo, None), Ok(()));
                let mut reply = [0; GREETING.len()];
                client.read_exact(&mut reply).unwrap();
                assert_eq!(reply, GREETING.as_bytes());
            }
            client.local_addr().unwrap()
        });
        assert_eq!(agent.reach(Tcp, family.write(caller.address())), Err(EPERM));
        assert_eq!(agent.reach(Tcp, family.write(clients[0])), Err(EPERM));
        assert_silent(&caller);

        let class = family.private_class();
        let (reply, denial) =
            (format!("allow inbound {class}"), format!("deny prohibited_class {class}"));
        let records = agent.finish();
        assert_eq!(records.about(Tcp, clients[0]), [reply.as_str(), &denial]);
        assert_eq!(records.about(Tcp, clients[1]), [reply]);
        assert_eq!(records.about(Tcp, caller.address()), [denial]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn without_inbound_a_handshake_gets_no_answer() {
    assert_no_answer("inbound = false", "deny prohibited_class");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_deny_rule_outranks_inbound() {
    assert_no_answer(&format!("deny = [\"{GATEWAY_V4}\", \"{GATEWAY_V6}\"]"), "deny deny_rule");
}

fn assert_no_answer(keys: &str, why: &str) {
    for family in Family::each() {
        let lab = Lab::new();
        let broker = lab.remote(family.public());
        let mut agent = lab.run().profile(keys).broker(broker.address()).start();
        let (_server, address) = serve(&mut agent, family);

        let kind = Type::STREAM.nonblocking();
        let client = lab.on_internet(|| Socket::new(Domain::for_address(address), kind, None));
        let client = client.expect("open a socket");
        let started = client.connect(&address.into()).map_err(|error| error.raw_os_error());
        assert_eq!(started, Err(Some(libc::EINPROGRESS)));
        // A whole later exchange crosses the same link, so an answer would be here by now.
        assert_eq!(agent.reach(Tcp, broker.address()), Ok(()));
        assert_eq!(
            client.peer_addr().map_err(|error| error.raw_os_error()),
            Err(Some(libc::ENOTCONN))
        );

        let from = client.local_addr().ok().and_then(|from| from.as_socket()).expect("an address");
        let mut decisions = agent.finish().about(Tcp, from);
        // The client repeats its SYN for as long as the test takes.
        decisions.dedup();
        assert_eq!(decisions, [format!("{why} {}", family.private_class())]);
    }
}

/// Has the agent listen on the host's address, and gives that address as a client writes it.
fn serve(agent: &mut Confined, family: Family) -> (Handle, SocketAddr) {
    let address = SocketAddr::new(family.pick(HOST_V4, HOST_V6), 8080);
    (agent.serve(Tcp, family.write(address)).0, address)
}
