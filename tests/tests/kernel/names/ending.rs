//! What a command has sent just before its end still gets its records.

use std::thread::{self, sleep};
use std::time::Duration;

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::dns::{RecordType, Scripted, query};
use enforcer_tests::worker::Process;
use enforcer_tests::{Outcome, Probe, eventually};
use nix::sys::signal::Signal;

use crate::support::names::*;

fn ask_and_leave(agent: &mut Probe, id: u16, name: &str) {
    let socket = agent.socket(Udp, RESOLVER);
    agent.send_bytes(socket, Some(RESOLVER), &query(id, name, RecordType::A)).unwrap();
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_queries_and_connections_that_wait_for_a_busy_broker_are_all_served() {
    const COUNT: u16 = 100;
    let named = Named::new();
    let mut agent = named.lab.run().profile(DB).start();
    let (own, to) = (Process(agent.pid()), (look_up(&mut agent, "db.test")[0], PORT).into());
    let broker = named.lab.run_cgroups().iter().flat_map(members).find(|it| *it != own).unwrap();
    broker.signal(Signal::SIGSTOP);
    for id in 0..COUNT {
        ask_and_leave(&mut agent, id, "other.test");
        let socket = agent.socket(Tcp, to);
        agent.connect(socket, to).and_then(|()| agent.send_bytes(socket, None, b"last")).unwrap();
    }
    let waking = thread::spawn(move || {
        eventually("the command to end", || (!own.is_alive()).then_some(()));
        // So that its order to stop is waiting too.
        sleep(Duration::from_millis(200));
        broker.signal(Signal::SIGCONT);
    });
    let records = agent.finish();
    waking.join().unwrap();

    let refused = records.of_type("dns").filter(|it| it.text("name") == Some("other.test"));
    assert_eq!([refused.count(), records.of_type("request").count()], [usize::from(COUNT); 2]);
    assert_eq!(named.db.received().tcp, vec!["last"; COUNT.into()]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_look_up_that_its_server_has_not_answered_has_a_record() {
    let named = Named::new();
    let _silent = Scripted::sockets(&named.lab, "10.0.0.3:53".parse().unwrap());
    named.lab.cover("resolv.conf", "nameserver 10.0.0.3\noptions timeout:30\n");
    let mut agent = named.lab.run().profile(DB).start();
    ask_and_leave(&mut agent, 1, "db.test");
    assert_eq!(judged(&agent.finish(), "dns"), ["allow cancelled db.test"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_log_of_a_command_that_never_started_has_a_clean_stop() {
    let named = Named::new();
    let run = named.lab.run().profile(DB);
    assert_eq!(Outcome::of(&mut run.command("no-such-command")).code, Some(127));
    let said = named.lab.call(&["report", "--verify", run.log_path().to_str().unwrap()]);
    assert!(!said.succeeded().contains("no clean stop"));
    assert!(std::fs::read_to_string(run.log_path()).unwrap().contains(r#""event":"stop""#));
}
