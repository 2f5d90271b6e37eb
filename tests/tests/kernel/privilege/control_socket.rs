//! Root can ask a controller to reload, and nobody else can: no other user, and no workload.

use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use enforcer_tests::Protocol::Tcp;
use enforcer_tests::{Outcome, eventually, hash};
use nix::sys::signal::Signal;

use crate::support::fleet::Fleet;
use crate::support::flows::{assert_aborted, flow};
use crate::support::run::{NOBODY, python, unconfined_python};

const DIRECTORY: &str = "/run/enforcer";

fn sockets() -> Vec<PathBuf> {
    fs::read_dir(DIRECTORY).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn reload_returns_once_the_policy_is_in_force_and_fails_with_the_files_own_error() {
    let fleet = Fleet::new();
    let (lab, mut agent) = (&fleet.lab, fleet.agent("/agents/a"));
    lab.call(&["reload"]).refused("no daemon or run is listening");
    let daemon = lab.daemon(&fleet.lenient());

    lab.set_policy(&fleet.policy(""));
    let said = lab.call(&["reload"]).succeeded();
    assert_eq!(said, format!("loaded the policy {:.12}\n", hash(&fleet.policy(""))));
    fleet.assert_confined(&mut agent);

    lab.set_policy(&fleet.policy("alow = []"));
    lab.call(&["reload"]).refused("alow");
    assert!(lab.call(&["status"]).succeeded().contains("the daemon REFUSED its policy file"));
    fleet.assert_confined(&mut agent);

    daemon.kill();
    lab.call(&["reload"]).refused("no daemon or run is listening");
    let daemon = lab.daemon(&fleet.policy(""));
    lab.call(&["reload"]).succeeded();
    daemon.stop();
    assert_eq!(sockets(), [] as [PathBuf; 0]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn neither_another_user_nor_a_workload_that_is_root_can_use_the_socket() {
    let fleet = Fleet::new();
    let lab = &fleet.lab;
    let nested = fleet.cgroup("/agents/a/nested");
    let daemon = lab.daemon(&fleet.policy(""));
    let [socket] = &sockets()[..] else { panic!("one socket") };

    let mut as_workload = lab.command_in(&nested, lab.enforcer_path());
    as_workload.arg("--state-dir").arg(lab.state_dir()).arg("reload");
    Outcome::of(&mut as_workload).refused("a workload may not");
    Outcome::of(lab.enforcer().uid(NOBODY).gid(NOBODY).arg("reload")).refused("sudo");

    let ask =
        format!("s = socket.socket(socket.AF_UNIX)\nattempt(s.connect, '{}')\n", socket.display());
    assert_eq!(Outcome::of(&mut unconfined_python(lab, &ask)).succeeded(), "EACCES\n");
    // The modes are not all that keeps others out.
    for path in [DIRECTORY.as_ref(), socket.as_path()] {
        fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
    }
    let hear = format!("{ask}print(s.recv(200)[4:].decode())");
    let heard = Outcome::of(&mut unconfined_python(lab, &hear)).succeeded();
    assert!(heard.contains("only root may"), "{heard}");
    assert_eq!(Outcome::of(&mut python(&lab.run(), &ask)).succeeded(), "ENOENT\n");

    lab.call(&["reload"]).succeeded();
    assert_eq!(daemon.stop().events("loaded").count(), 2);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_caller_that_is_silent_or_sends_too_much_holds_up_nothing() {
    const MAX_MESSAGE_BYTES: u32 = 64 << 20;
    let fleet = Fleet::new();
    let (lab, mut agent) = (&fleet.lab, fleet.agent("/agents/a"));
    let daemon = lab.daemon(&fleet.lenient());
    let [_silent, mut large] = [(); 2].map(|()| UnixStream::connect(&sockets()[0]).unwrap());
    large.write_all(&(MAX_MESSAGE_BYTES + 1).to_ne_bytes()).unwrap();

    daemon.reload(lab, &fleet.policy(""));
    fleet.assert_confined(&mut agent);
    let mut answer = Vec::new();
    large.read_to_end(&mut answer).unwrap();
    assert!(String::from_utf8_lossy(&answer).contains("past the limit"), "{answer:?}");
    lab.call(&["reload"]).succeeded();
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_socket_that_cannot_be_made_is_reported_and_the_policy_is_enforced() {
    let fleet = Fleet::new();
    let (lab, mut agent) = (&fleet.lab, fleet.agent("/agents/a"));
    std::os::unix::fs::symlink(lab.directory(), DIRECTORY).unwrap();
    let daemon = lab.daemon(&fleet.policy(""));
    fleet.assert_confined(&mut agent);
    lab.call(&["reload"]).refused("is running, but has no socket");
    assert!(daemon.stderr().contains("cannot make the control socket"), "{}", daemon.stderr());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_call_past_those_that_wait_is_refused_and_the_rest_are_answered() {
    const MAX_WAITING: usize = 256;
    let fleet = Fleet::new();
    let lab = &fleet.lab;
    let daemon = lab.daemon(&fleet.policy(""));
    let lock = File::open(lab.state_dir().join("locks/write")).unwrap();
    lock.lock().unwrap();
    eventually("the control loop to wait for the lock", || {
        let waiting = format!("-> FLOCK ADVISORY WRITE {} ", daemon.pid());
        let locks = fs::read_to_string("/proc/locks").unwrap();
        locks.split_whitespace().collect::<Vec<_>>().join(" ").contains(&waiting).then_some(())
    });

    let call = |_| {
        let (mut caller, request) = (UnixStream::connect(&sockets()[0]).unwrap(), br#""Reload""#);
        caller.write_all(&[&(request.len() as u32).to_ne_bytes(), &request[..]].concat()).unwrap();
        caller
    };
    let callers: Vec<_> = (0..MAX_WAITING).map(call).collect();
    lab.call(&["reload"]).refused("256 requests are waiting");
    drop(lock);
    for mut caller in callers {
        let mut answer = Vec::new();
        caller.read_to_end(&mut answer).unwrap();
        assert!(String::from_utf8_lossy(&answer).contains(&hash(&fleet.policy(""))), "{answer:?}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_controller_that_does_not_answer_fails_a_reload_and_holds_up_no_quarantine() {
    let fleet = Fleet::new();
    let (lab, mut agent) = (&fleet.lab, fleet.agent("/agents/a"));
    let mut daemon = lab.daemon(&fleet.policy(""));
    let socket = flow(&mut agent, Tcp, fleet.broker.address());
    daemon.signal(Signal::SIGSTOP);

    let quarantine = lab.call(&["quarantine", "/agents/a"]);
    assert!(quarantine.stderr.contains("may have no record"), "{quarantine:?}");
    quarantine.succeeded();
    assert_aborted(&mut agent, &[socket]);
    lab.call(&["reload"]).refused("has not answered in 60s");
}
