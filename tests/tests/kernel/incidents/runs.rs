//! A run loads the code for tripwires and byte counts only once its policy needs it.

use std::fs;
use std::path::PathBuf;

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::address::*;
use enforcer_tests::worker::Process;
use enforcer_tests::{Confined, EPERM, Lab, Listener, eventually, tool};

use super::{PIECE, open, story, upload};

const CANARY: &str = "tripwires = [{ to = 'private' }]";

fn set_policy(lab: &Lab, broker: &Listener, keys: &str) {
    let broker = broker.address();
    lab.set_policy(&format!("version = 1\n[profiles.p]\nbrokers = ['{broker}']\n{keys}\n"));
}

fn start(lab: &Lab, broker: &Listener) -> Confined {
    set_policy(lab, broker, "");
    lab.run().arg("--policy").arg(lab.policy_path()).start()
}

fn reload(lab: &Lab, agent: &Confined) {
    lab.call(&["reload", agent.cgroup().path().file_name().unwrap().to_str().unwrap()]).succeeded();
}

fn basic_mark(lab: &Lab) -> PathBuf {
    let only =
        |directory: PathBuf| fs::read_dir(directory).unwrap().next().unwrap().unwrap().path();
    let layout = only(lab.state_dir().join("runs")).join(lab.layout().file_name().unwrap());
    only(layout.join("programs")).join("basic")
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_wire_or_a_counted_rule_that_a_reload_adds_works_and_cuts_no_open_flow() {
    let lab = Lab::new();
    let [broker, site, inside] = [PUBLIC_V4, OTHER_PUBLIC_V4, PRIVATE_V4].map(|at| lab.remote(at));
    let rule = format!("allow = [{{ to = '{OTHER_PUBLIC_V4}' }}]");
    for keys in [CANARY, "tripwires = [{ bytes_sent = '2500B', per = '1h' }]", &rule] {
        let mut agent = start(&lab, &broker);
        let earlier = open(&mut agent, Tcp, &broker);
        assert!(basic_mark(&lab).exists());
        set_policy(&lab, &broker, keys);
        reload(&lab, &agent);
        assert!(!basic_mark(&lab).exists());
        assert_eq!(upload(&mut agent, earlier, 2), 2);

        if keys == rule {
            let counted = open(&mut agent, Udp, &site);
            assert_eq!(upload(&mut agent, counted, 3), 3);
            let records = agent.finish();
            let sent = records.of_type("flow").map(|flow| flow.number("bytes_sent"));
            assert_eq!(Vec::from_iter(sent), [Some(3 * PIECE as u64)]);
            continue;
        }
        if keys == CANARY {
            assert_eq!(agent.reach(Tcp, inside.address()), Err(EPERM));
        }
        assert_eq!(upload(&mut agent, earlier, 1), 0);
        assert_eq!(agent.reach(Tcp, broker.address()), Err(EPERM));
        assert_eq!(story(&agent.finish(), &[]), ["tripped", "quarantined"]);
    }
    assert!(inside.received().is_empty());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_basic_programs_pass_nothing_under_a_wire_that_they_cannot_watch() {
    let lab = Lab::new();
    for keys in [CANARY, "tripwires = [{ bytes_sent = '1MB', per = '1h' }]"] {
        let [broker, site] = [PUBLIC_V4, OTHER_PUBLIC_V4].map(|at| lab.remote(at));
        let mut agent = start(&lab, &broker);
        assert_eq!(agent.reach(Tcp, broker.address()), Ok(()));
        // The run now takes its programs for the whole ones.
        fs::remove_dir(basic_mark(&lab)).unwrap();
        set_policy(&lab, &broker, &format!("allow = [{{ to = '{OTHER_PUBLIC_V4}' }}]\n{keys}"));
        reload(&lab, &agent);
        assert_eq!(agent.reach_unconnected(site.address()), Err(EPERM));
        assert!(site.received().is_empty());
        agent.finish();
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_reload_that_adds_a_wire_needs_no_new_thread() {
    let lab = Lab::new();
    let [broker, inside] = [PUBLIC_V4, PRIVATE_V4].map(|at| lab.remote(at));
    let mut agent = start(&lab, &broker);
    let (run, trace) = (Process(agent.process().id()), lab.write("trace", ""));
    let mut strace = lab.command(tool("strace", "strace"));
    strace.args(["--trace=clone,clone3", "--inject=clone,clone3:error=EAGAIN", "--output"]);
    let mut strace = strace.arg(&trace).arg(format!("--attach={}", run.0)).spawn().unwrap();
    eventually("the trace", || (!run.read("status").contains("TracerPid:\t0\n")).then_some(()));

    set_policy(&lab, &broker, CANARY);
    reload(&lab, &agent);
    strace.kill().and_then(|()| strace.wait()).unwrap();
    assert!(fs::read_to_string(trace).unwrap().contains("INJECTED"));
    assert_eq!(agent.reach(Tcp, inside.address()), Err(EPERM));
    assert_eq!(story(&agent.finish(), &[]), ["tripped", "quarantined"]);
}
