//! A run follows its policy file, and revokes the flows that a new policy denies.

use std::fs;
use std::io::Write;

use enforcer_tests::Protocol::Tcp;
use enforcer_tests::address::PUBLIC_V4;
use enforcer_tests::worker::Process;
use enforcer_tests::{Confined, EPERM, Lab, Outcome, Record, Records, eventually, hash};
use nix::sys::signal::Signal;

use crate::support::flows::{allow, assert_aborted, assert_alive, flow, flows};
use crate::support::stuck::set_limit;

fn policy(keys: &str) -> String {
    format!("version = 1\n[profiles.p]\n{keys}\n")
}

fn start(lab: &Lab, keys: &str, options: &[&str]) -> Confined {
    lab.set_policy(&policy(keys));
    let run = lab.run().arg("--policy").arg(lab.policy_path());
    options.iter().fold(run, |run, option| run.arg(option)).start()
}

fn call(lab: &Lab, command: &str, agent: &Confined) -> Outcome {
    lab.call(&[command, agent.cgroup().path().file_name().unwrap().to_str().unwrap()])
}

fn events(records: &Records) -> Vec<&str> {
    records.of_type("policy").filter_map(|record| record.text("event")).collect()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_changed_file_takes_effect_by_itself_and_aborts_only_the_flows_that_it_denies() {
    let lab = Lab::new();
    let [kept, removed, added, by_flag] = [PUBLIC_V4; 4].map(|address| lab.remote(address));
    let flag = format!("--allow={}", by_flag.address());
    let mut agent = start(&lab, &allow(&[kept.address(), removed.address()]), &[&flag]);
    let [staying, going, flagged] =
        [&kept, &removed, &by_flag].map(|to| flows(&mut agent, to.address()));
    assert_eq!(agent.reach(Tcp, added.address()), Err(EPERM));

    let next = policy(&allow(&[kept.address(), added.address()]));
    lab.set_policy(&next);
    assert_aborted(&mut agent, &going);
    assert_alive(&mut agent, &[staying, flagged].concat());
    assert_eq!(agent.reach(Tcp, removed.address()), Err(EPERM));
    assert_eq!(agent.reach(Tcp, added.address()), Ok(()));
    assert_eq!([&removed, &added].map(|listener| listener.received().tcp.len()), [1, 1]);

    let records = agent.finish();
    assert_eq!(events(&records), ["revoked", "revoked", "loaded"]);
    assert!(
        records.events("revoked").all(|record| record.destination() == Some(removed.address()))
    );
    assert_eq!(records.events("loaded").next().unwrap().text("hash"), Some(&*hash(&next)));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_file_that_is_bad_untrusted_or_changes_what_is_fixed_is_refused_whole() {
    let lab = Lab::new();
    let [site, other] = [PUBLIC_V4; 2].map(|address| lab.remote(address));
    let mut agent = start(&lab, &allow(&[site.address()]), &[]);
    let opening = allow(&[other.address()]);
    let refused = [
        ("alow = []", "alow"),
        ("mask = ['~/.ssh']", "`mask`"),
        ("files = { read = ['/usr'] }", "`files`"),
    ];
    for (key, cause) in refused {
        lab.set_policy(&policy(&format!("{opening}{key}")));
        call(&lab, "reload", &agent).refused(cause);
    }
    let planted = lab.write("planted.toml", policy(&opening));
    std::os::unix::fs::chown(&planted, Some(crate::support::run::NOBODY), None).unwrap();
    fs::rename(planted, lab.policy_path()).unwrap();
    call(&lab, "reload", &agent).refused("only root can change");

    assert_eq!(agent.reach(Tcp, other.address()), Err(EPERM));
    assert_eq!(agent.reach(Tcp, site.address()), Ok(()));
    assert!(other.received().is_empty());
    let records = agent.finish();
    assert!(records.events("refused").count() >= 4 && records.events("loaded").count() == 0);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_file_that_was_refused_as_open_is_loaded_once_it_is_closed() {
    let lab = Lab::new();
    let site = lab.remote(PUBLIC_V4);
    let mut agent = start(&lab, &allow(&[site.address()]), &[]);
    let sockets = flows(&mut agent, site.address());
    let mut writer = fs::File::create(lab.policy_path()).unwrap();
    writer.write_all(policy("").as_bytes()).unwrap();
    call(&lab, "reload", &agent).refused("still open for writing");
    assert_alive(&mut agent, &sockets);

    drop(writer);
    assert_aborted(&mut agent, &sockets);
    assert_eq!(agent.reach(Tcp, site.address()), Err(EPERM));
    agent.finish();
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn status_and_verify_warn_of_a_refused_file_and_of_a_run_that_was_killed() {
    let lab = Lab::new();
    let mut agent = start(&lab, "", &[]);
    let said = || [lab.call(&["status"]).succeeded(), lab.call(&["verify"]).succeeded()];
    let all_say = |words: &str| said().iter().all(|text| text.contains(words));
    lab.set_policy(&policy("alow = []"));
    call(&lab, "reload", &agent).refused("alow");
    assert!(all_say("REFUSED its policy file"), "{:?}", said());
    lab.set_policy(&policy(""));
    call(&lab, "reload", &agent).succeeded();
    assert!(!said().concat().contains("WARNING"), "{:?}", said());
    lab.call(&["reload"]).refused("to reload a run, give its workload");

    agent.process().kill().and_then(|()| agent.process().wait()).unwrap();
    assert!(all_say("has lost its controller"), "{:?}", said());
    call(&lab, "reload", &agent).refused("has been killed");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_run_that_nothing_changes_writes_no_policy_record_even_if_its_file_is_removed() {
    let lab = Lab::new();
    let site = lab.remote(PUBLIC_V4);
    let mut agent = start(&lab, &allow(&[site.address()]), &[]);
    fs::remove_file(lab.policy_path()).unwrap();
    // Two looks at the file, which is what a reload takes.
    std::thread::sleep(std::time::Duration::from_millis(2500));
    assert_eq!(agent.reach(Tcp, site.address()), Ok(()));
    assert_eq!(events(&agent.finish()), [] as [&str; 0]);

    let agent = lab.run().start();
    call(&lab, "reload", &agent).refused("no --policy");
    assert_eq!(events(&agent.finish()), [] as [&str; 0]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_quarantine_of_a_run_is_recorded_with_the_flows_that_it_aborted() {
    let lab = Lab::new();
    let site = lab.remote(PUBLIC_V4);
    let mut agent = start(&lab, &allow(&[site.address()]), &[]);
    let sockets = [Tcp; 2].map(|protocol| flow(&mut agent, protocol, site.address()));
    call(&lab, "quarantine", &agent).succeeded();
    assert_aborted(&mut agent, &sockets);

    let records = agent.finish();
    assert_eq!(events(&records), ["quarantined", "revoked"]);
    let flows = |record: &Record| (record.destination(), record.number("flows"));
    assert_eq!(records.events("revoked").map(flows).next(), Some((Some(site.address()), Some(2))));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_quarantine_that_is_released_at_once_is_recorded() {
    let lab = Lab::new();
    let agent = start(&lab, "", &[]);
    for command in ["quarantine", "release"].repeat(3) {
        call(&lab, command, &agent).succeeded();
    }
    assert_eq!(events(&agent.finish()), ["quarantined", "released"].repeat(3));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_command_that_stops_its_first_process_holds_off_no_reload() {
    let lab = Lab::new();
    let [site, other] = [PUBLIC_V4; 2].map(|address| lab.remote(address));
    let mut agent = start(&lab, &allow(&[site.address(), other.address()]), &[]);
    let (run, command) = (Process(agent.process().id()), Process(agent.pid()));
    let is_stopped = |process: Process| process.read("status").contains("State:\tT");
    let await_stop = || eventually("`run` to stop", || is_stopped(run).then_some(()));
    let mut child = lab.probe_in(agent.cgroup());
    let [first, second] = [&site, &other].map(|to| flows(&mut child, to.address()));
    command.signal(Signal::SIGSTOP);
    await_stop();

    lab.set_policy(&policy(&allow(&[other.address()])));
    assert_aborted(&mut child, &first);
    assert_eq!(child.reach(Tcp, site.address()), Err(EPERM));
    await_stop();
    call(&lab, "reload", &agent).succeeded();
    assert_alive(&mut child, &second);
    await_stop();
    assert!(is_stopped(command));

    child.finish();
    run.signal(Signal::SIGCONT);
    agent.finish();
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_file_that_keeps_being_replaced_is_loaded_all_the_same() {
    let lab = Lab::new();
    let site = lab.remote(PUBLIC_V4);
    let mut agent = start(&lab, "", &[]);
    eventually("the site to be allowed", || {
        // A new length each time, since a change time may be coarse and an inode may be used again.
        let padding = fs::metadata(lab.policy_path()).unwrap().len() as usize;
        lab.set_policy(&format!("{:padding$}\n", policy(&allow(&[site.address()]))));
        agent.reach(Tcp, site.address()).ok()
    });
    agent.finish();
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_file_that_was_refused_for_want_of_descriptors_is_loaded_once_there_are_some() {
    let lab = Lab::new();
    let site = lab.remote(PUBLIC_V4);
    let mut agent = start(&lab, &allow(&[site.address()]), &[]);
    let (sockets, run) = (flows(&mut agent, site.address()), agent.process().id());
    set_limit(&lab, run, "nofile", "8");
    lab.set_policy(&policy(""));
    let is_refused = || Records::read(agent.log_path()).events("refused").count() > 0;
    eventually("the refusal", || is_refused().then_some(()));
    assert_alive(&mut agent, &sockets);

    set_limit(&lab, run, "nofile", "1024");
    assert_aborted(&mut agent, &sockets);
    assert_eq!(agent.reach(Tcp, site.address()), Err(EPERM));
    assert_eq!(events(&agent.finish()), ["refused", "revoked", "revoked", "loaded"]);
}
