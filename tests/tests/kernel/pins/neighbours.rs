//! One writer at a time in a state directory, and everyone's programs apply on a cgroup.

use std::net::SocketAddr;
use std::process::Stdio;

use enforcer_tests::Protocol::Tcp;
use enforcer_tests::address::{OTHER_PUBLIC_V4, OTHER_PUBLIC_V6};
use enforcer_tests::{EPERM, GREETING, Outcome, hash};

use crate::support::fleet::{Fleet, HOOKS, allowing, reaches};
use crate::support::scene::{ALLOWED, NOT_ALLOWED, assert_silent};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_running_daemon_keeps_out_another_and_an_apply() {
    let fleet = Fleet::new();
    let (lab, mut agent) = (&fleet.lab, fleet.agent("/agents/a"));
    let first = lab.daemon(&fleet.policy(""));
    let other = lab.write("other.toml", fleet.lenient());
    let apply = || Outcome::of(lab.enforcer().args(["apply", "--policy"]).arg(&other));

    let mut second = lab.launch().policy(&other).spawn();
    assert_eq!(second.await_exit().code(), Some(1));
    assert!(second.stderr().contains("daemon"), "{}", second.stderr());
    apply().refused("daemon");
    fleet.assert_confined(&mut agent);

    first.kill();
    apply().succeeded();
    fleet.assert_open(&mut agent);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn applies_that_race_take_turns() {
    let fleet = Fleet::new();
    let (lab, paths) = (&fleet.lab, ["/agents/a", "/agents/b"]);
    let mut agents = paths.map(|path| fleet.agent(path));
    let policies = [fleet.policy(""), fleet.lenient()];
    let racers = [0, 1, 2, 3, 4, 5].map(|number| {
        let file = lab.write(&format!("{number}.toml"), &policies[number % 2]);
        let mut apply = lab.enforcer();
        apply.args(["apply", "--policy"]).arg(file).stdout(Stdio::null()).stderr(Stdio::piped());
        apply.spawn().unwrap()
    });
    for racer in racers {
        let output = racer.wait_with_output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    let status = lab.status();
    assert!(status.healthy, "{status:#?}");
    for (path, agent) in paths.into_iter().zip(&mut agents) {
        assert_eq!(fleet.cgroup(path).programs(), HOOKS);
        let in_force = &policies[usize::from(reaches(agent, &fleet.site))];
        assert_eq!(status.policy, Some(hash(in_force)));
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn two_instances_on_one_cgroup_both_apply() {
    let fleet = Fleet::new();
    let (lab, mut agent) = (&fleet.lab, fleet.agent("/agents/a"));
    let [both, second_only] = [OTHER_PUBLIC_V4, OTHER_PUBLIC_V6].map(|it| lab.remote(it));
    let second = || {
        let mut command = lab.command(lab.enforcer_path());
        command.arg("--state-dir").arg(lab.state_dir().with_file_name("second"));
        command
    };
    let _first = lab.daemon(&fleet.policy(&allowing(&[&both, &fleet.site])));
    let file = lab.write("second.toml", fleet.policy(&allowing(&[&both, &second_only])));
    let daemon = lab.launch().through(second()).policy(file).start();

    let mut open = || [&both, &fleet.site, &second_only].map(|it| reaches(&mut agent, it));
    assert_eq!(open(), [true, false, false]);
    daemon.stop();
    Outcome::of(second().args(["detach", "--all"])).succeeded();
    assert_eq!(open(), [true, true, false]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn another_tools_programs_stay_and_open_nothing() {
    let fleet = Fleet::new();
    let (lab, cgroup) = (&fleet.lab, fleet.cgroup("/agents/a"));
    let mut agent = fleet.agent("/agents/a");
    let [to_broker, to_site] =
        [1, 2].map(|port| SocketAddr::new(fleet.broker.address().ip(), port));
    // They are attached first, so ours see the address that they have written.
    let _theirs = [(to_broker, &fleet.broker), (to_site, &fleet.site)]
        .map(|(alias, listener)| lab.redirect_in(&cgroup, alias, listener.address()));
    let theirs = cgroup.programs();

    lab.apply(&fleet.lenient());
    lab.apply(&fleet.policy(""));
    assert_eq!(cgroup.programs(), theirs + HOOKS);
    assert_eq!([to_broker, to_site].map(|to| agent.reach(Tcp, to)), [Ok(()), Err(EPERM)]);
    assert_eq!(fleet.broker.received().tcp, [GREETING]);
    assert_silent(&fleet.site);

    lab.call(&["detach", "--all"]).succeeded();
    assert_eq!(cgroup.programs(), theirs);
    assert_eq!(agent.reach(Tcp, to_site), Ok(()));
    assert_eq!(fleet.site.received().tcp, [GREETING]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_nested_workload_must_pass_both_profiles() {
    let fleet = Fleet::new();
    let lab = &fleet.lab;
    let [both, inner_only] = [OTHER_PUBLIC_V4, OTHER_PUBLIC_V6].map(|it| lab.remote(it));
    let [mut outer, mut inner] = ["/agents/plain", "/agents/inner"].map(|path| fleet.agent(path));
    let policy = fleet.selecting("/agents", &allowing(&[&both, &fleet.site]))
        + &fleet.profile("inner", "/agents/inner", &allowing(&[&both, &inner_only]));
    let daemon = lab.daemon(&policy);
    assert_eq!(lab.status().names(), ["/agents", "/agents/inner"]);

    let listeners = [&both, &fleet.site, &inner_only];
    assert_eq!(listeners.map(|it| reaches(&mut inner, it)), [true, false, false]);
    assert_eq!(listeners.map(|it| reaches(&mut outer, it)), [true, true, false]);

    let (records, pid) = (daemon.stop(), Some(inner.pid().into()));
    for (listener, profile, decision) in [
        (&both, "agent", ALLOWED),
        (&both, "inner", ALLOWED),
        (&fleet.site, "inner", NOT_ALLOWED),
        (&inner_only, "agent", NOT_ALLOWED),
    ] {
        let own = records.attempts().filter(|it| it.number("pid") == pid);
        let own = own.filter(|it| it.destination() == Some(listener.address()));
        let said = own.filter(|it| it.text("profile") == Some(profile)).map(|it| it.decision());
        assert_eq!(said.collect::<Vec<_>>(), [decision; 4], "{profile} on {}", listener.address());
    }
}
