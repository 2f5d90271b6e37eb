//! Stopping, killing, reloading or upgrading the daemon changes no verdict, for even an instant.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use enforcer_tests::Protocol::Tcp;
use enforcer_tests::address::OTHER_PUBLIC_V4;
use enforcer_tests::{Lab, hash, scaled};

use crate::support::fleet::{Fleet, HOOKS, allowing};
use crate::support::scene::NOT_ALLOWED;
use crate::support::traffic::under_probing;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn no_verdict_changes_over_200_kills_and_reloads() {
    let fleet = Fleet::new();
    let (lab, allowed) = (&fleet.lab, fleet.lab.remote(OTHER_PUBLIC_V4));
    // Each edition has a table of its own, and the same verdicts on what is probed.
    let edition = |number: usize| {
        let deny = format!("deny = [\"10.9.{}.{}\"]", number / 256, number % 256);
        fleet.policy(&format!("{}\n{deny}", allowing(&[&allowed])))
    };
    let mut agent = fleet.agent("/agents/a");
    let mut idle = fleet.agent("/agents/b");
    lab.apply(&edition(0));

    under_probing(&fleet, &mut agent, &allowed, |traffic| {
        let mut start_up = Duration::ZERO;
        for round in 1..=scaled(200) {
            // The start-up has a change to make, and in every tenth round new programs too.
            lab.set_policy(&edition(2 * round));
            let began = Instant::now();
            let mut daemon = lab.launch().through(build(lab, round / 10)).spawn();
            if round % 2 == 1 {
                daemon.await_ready();
                start_up = began.elapsed();
                let reload = Instant::now();
                daemon.reload(lab, &edition(2 * round + 1));
                let reload = reload.elapsed();
                lab.set_policy(&edition(2 * round));
                daemon.hang_up();
                sleep(part_of(reload));
            } else {
                sleep(part_of(start_up));
            }
            daemon.kill();
            if round % 20 == 1 {
                lab.launch().through(build(lab, round / 10)).start().stop();
            }
            traffic.await_round();
        }
    });

    let daemon = lab.daemon(&edition(0));
    daemon.await_health(200);
    assert_eq!(lab.status().policy, Some(hash(&edition(0))));
    assert_eq!(fleet.cgroup("/agents/a").programs(), HOOKS);
    fleet.assert_confined(&mut idle);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn another_build_takes_over_each_link_in_place() {
    let fleet = Fleet::new();
    let (lab, allowed) = (&fleet.lab, fleet.lab.remote(OTHER_PUBLIC_V4));
    let policy = fleet.policy(&allowing(&[&allowed]));
    let mut agent = fleet.agent("/agents/a");
    lab.apply(&policy);
    let builds = || -> Vec<_> {
        let entries = fs::read_dir(lab.layout().join("programs")).unwrap();
        entries.map(|entry| entry.unwrap().file_name()).collect()
    };

    under_probing(&fleet, &mut agent, &allowed, |traffic| {
        for number in 1..=4 {
            let earlier = builds();
            let steps = lab.apply_through(build(lab, number), &policy).succeeded();
            assert!(steps.contains("update the programs on /agents/a"), "{steps}");
            assert_eq!(fleet.cgroup("/agents/a").programs(), HOOKS);
            assert!(builds().len() == 1 && builds() != earlier, "{earlier:?}, {:?}", builds());
            traffic.await_round();
        }
    });
    assert!(lab.status().healthy);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn what_happened_while_the_daemon_was_down_is_recorded_when_it_returns() {
    let fleet = Fleet::new();
    let mut agent = fleet.agent("/agents/a");
    fleet.lab.daemon(&fleet.policy("")).kill();
    fleet.assert_confined(&mut agent);
    assert!(!fleet.lab.status().daemon);

    let daemon = fleet.lab.launch().start();
    assert!(fleet.lab.status().daemon);
    let records = daemon.stop();
    assert!(records.attempts().all(|it| it.text("workload") == Some("/agents/a")), "{records:?}");
    assert_eq!(records.about(Tcp, fleet.broker.address()), ["allow broker loopback"]);
    assert_eq!(records.about(Tcp, fleet.site.address()), [NOT_ALLOWED; 2]);
    assert_eq!(records.attempts().count(), 9);
    fleet.assert_confined(&mut agent);
}

/// `enforcer` with one of two sets of programs, as if from alternating releases.
fn build(lab: &Lab, number: usize) -> Command {
    let mut command = lab.enforcer();
    command.envs((number % 2 == 1).then_some(("ENFORCER_DEBUG", "1")));
    command
}

/// A random moment within a span. It only picks where a kill lands, and no assertion rests on it.
fn part_of(span: Duration) -> Duration {
    span * (RandomState::new().hash_one(()) % 1000) as u32 / 1000
}
