//! Damage to the pins shows as ill health, and then is repaired or explained.

use std::fs;

use enforcer_tests::{Outcome, eventually};
use nix::sys::signal::Signal;

use crate::support::fleet::{Fleet, HOOKS};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn any_detached_link_is_unhealthy_until_an_apply_restores_it() {
    let fleet = Fleet::new();
    let (lab, cgroup) = (&fleet.lab, fleet.cgroup("/agents/a"));
    let mut agent = fleet.agent("/agents/a");
    lab.apply(&fleet.policy(""));
    let pins = fs::read_dir(lab.links(&cgroup)).unwrap();
    let hooks: Vec<_> = pins.map(|pin| pin.unwrap().file_name().into_string().unwrap()).collect();
    assert_eq!(hooks.len(), HOOKS);

    for hook in hooks {
        lab.detach_link(&cgroup, &hook);
        let status = lab.status();
        let said = |problem: &String| problem.contains("/agents/a") && problem.contains(&hook);
        assert!(!status.healthy && status.problems.iter().any(said), "{hook}: {status:#?}");

        lab.apply(&fleet.policy(""));
        assert!(lab.status().healthy);
        assert_eq!(cgroup.programs(), HOOKS);
        fleet.assert_confined(&mut agent);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_daemon_restores_links_that_are_detached_or_unpinned() {
    let fleet = Fleet::new();
    let (lab, paths) = (&fleet.lab, ["/agents/detached", "/agents/unpinned"]);
    let mut agents = paths.map(|path| fleet.agent(path));
    let daemon = lab.daemon(&fleet.policy(""));
    assert_eq!(daemon.metric("enforcer_repairs_total"), 0);

    for hook in ["connect4", "egress"] {
        lab.detach_link(&fleet.cgroup(paths[0]), hook);
    }
    fs::remove_file(lab.links(&fleet.cgroup(paths[1])).join("connect6")).unwrap();

    for (path, agent) in paths.into_iter().zip(&mut agents) {
        daemon.await_event("repaired", path);
        eventually("every link", || (fleet.cgroup(path).programs() == HOOKS).then_some(()));
        fleet.assert_confined(agent);
    }
    assert!(daemon.metric("enforcer_repairs_total") >= 2);
    daemon.await_health(200);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_daemon_starts_afresh_when_a_map_or_every_pin_is_removed() {
    let fleet = Fleet::new();
    let (lab, cgroup) = (&fleet.lab, fleet.cgroup("/agents/a"));
    let mut agent = fleet.agent("/agents/a");
    let mut daemon = lab.daemon(&fleet.policy(""));
    let map = lab.layout().join("maps/BLOCKS");
    let damage: [&dyn Fn(); 2] =
        [&|| fs::remove_file(&map).unwrap(), &|| fs::remove_dir_all(lab.state_dir()).unwrap()];

    for (round, damage) in damage.into_iter().enumerate() {
        // Or it would be rebuilding while the test is still removing.
        daemon.signal(Signal::SIGSTOP);
        damage();
        daemon.signal(Signal::SIGCONT);
        eventually("the state to be rebuilt", || {
            let well = map.exists() && lab.call(&["status"]).code == Some(0);
            (well && cgroup.programs() == HOOKS).then_some(())
        });
        fleet.assert_confined(&mut agent);
        // The records come from the new maps, and the daemon still keeps others out.
        let broker = fleet.broker.address();
        daemon.await_records("the attempt's record", |records| {
            records.about(enforcer_tests::Protocol::Tcp, broker).len() == round + 1
        });
        lab.try_apply(&fleet.policy("")).refused("daemon");
        daemon.await_health(200);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_wrong_cgroup_root_is_an_error_and_changes_nothing() {
    let fleet = Fleet::new();
    let (lab, mut agent) = (&fleet.lab, fleet.agent("/agents/a"));
    lab.apply(&fleet.policy(""));
    let before = lab.footprint().pins;

    let elsewhere = fleet.cgroup("/elsewhere");
    for (root, why) in [(lab.directory(), "cgroup v2"), (elsewhere.path(), "another cgroup root")] {
        let enforcer = || {
            let mut command = lab.command(lab.enforcer_path());
            command.arg("--cgroup-root").arg(root);
            command
        };
        lab.apply_through(enforcer(), &fleet.lenient()).refused(why);
        Outcome::of(enforcer().arg("status")).refused(why);
        let mut daemon = lab.launch().through(enforcer()).spawn();
        assert_eq!(daemon.await_exit().code(), Some(1));
        assert!(daemon.stderr().contains(why), "{}", daemon.stderr());
    }
    assert_eq!(lab.footprint().pins, before);
    fleet.assert_confined(&mut agent);
}
