//! Stopping an incident with no person, and what the log then says of it.

mod addresses;
mod counts;
mod flows;
mod full_maps;
mod people;
mod runbook;
mod runs;

use enforcer_tests::wire::Handle;
use enforcer_tests::{Listener, Probe, Protocol, Records};

/// The trips, quarantines and releases, each with these fields, and `-` for one that is absent.
fn story(records: &Records, fields: &[&str]) -> Vec<String> {
    let told = records.of_type("policy").filter(|record| {
        matches!(record.text("event"), Some("tripped" | "quarantined" | "released"))
    });
    let words = |record: &enforcer_tests::Record| {
        let fields = ["event"].iter().chain(fields);
        Vec::from_iter(fields.map(|field| record.text(field).unwrap_or("-"))).join(" ")
    };
    told.map(words).collect()
}

const PIECE: usize = 1000;

/// A connected socket that has sent no byte.
fn open(agent: &mut Probe, protocol: Protocol, listener: &Listener) -> Handle {
    let socket = agent.socket(protocol, listener.address());
    assert_eq!(agent.connect(socket, listener.address()), Ok(()));
    socket
}

/// Sends pieces to an echo server, each after the last has come back. Gives how many did.
fn upload(agent: &mut Probe, socket: Handle, pieces: usize) -> usize {
    let echo = |_: &usize| {
        let mut back = 0;
        let is_sent = agent.send_bytes(socket, None, &[b'x'; PIECE]).is_ok();
        while is_sent
            && back < PIECE
            && let Ok(bytes) = agent.receive_bytes(socket)
        {
            back += bytes.len();
        }
        back == PIECE
    };
    (0..pieces).take_while(echo).count()
}
