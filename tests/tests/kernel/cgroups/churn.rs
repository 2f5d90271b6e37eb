//! Workloads come and go, and leave nothing behind in the kernel or in the daemon.

use std::fs;

use enforcer_tests::{Daemon, Footprint, Outcome, eventually, scaled};

use crate::support::fleet::Fleet;
use crate::support::scene::assert_silent;

/// How many live at once.
const WAVE: usize = 50;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_thousand_matches_of_a_glob_leave_nothing_behind() {
    assert_nothing_is_left(Fleet::policy);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_thousand_children_leave_nothing_behind() {
    assert_nothing_is_left(Fleet::children);
}

fn assert_nothing_is_left(policy: fn(&Fleet, &str) -> String) {
    let fleet = Fleet::new();
    let lab = &fleet.lab;
    fleet.cgroup("/agents");
    let daemon = lab.daemon(&policy(&fleet, ""));
    // A client of the metrics port, or a check that is under way, holds a descriptor for a moment.
    let before = (0..20).map(|_| Holdings::of(&fleet, &daemon)).min_by_key(|it| it.descriptors);
    let before = before.expect("a sample");

    let paths: Vec<_> = (0..scaled(1000)).map(|number| format!("/agents/{number}")).collect();
    for wave in paths.chunks(WAVE) {
        let cgroups: Vec<_> = wave.iter().map(|path| fleet.cgroup(path)).collect();
        daemon.await_records("a wave to be covered", |records| {
            let gained: Vec<_> =
                records.events("workload_gained").map(|it| it.text("workload")).collect();
            wave.iter().all(|path| gained.contains(&Some(path)))
        });
        for cgroup in &cgroups {
            let mut probe = lab.command_in(cgroup, lab.probe_path());
            let outcome = Outcome::of(probe.arg("tcp").arg(fleet.site.address().to_string()));
            assert_eq!(outcome.stdout, "EPERM\n");
        }
        let mut control = fleet.agent(&wave[0]);
        fleet.assert_confined(&mut control);
        control.finish();
        lab.call(&["quarantine", &wave[0]]).succeeded();
        assert!(lab.map_entries("TALLIES") >= wave.len());
        wave.iter().for_each(|path| fleet.remove(path));
    }
    assert_silent(&fleet.site);

    let mut reported = None;
    eventually("everything to be given back", || {
        let now = Holdings::of(&fleet, &daemon);
        let settled = now.kernel == before.kernel
            && now.descriptors <= before.descriptors
            && now.watches == before.watches;
        let summary = (now.kernel.pins.len(), now.kernel.entries, now.descriptors, now.watches);
        if reported.as_ref() != Some(&summary) {
            println!("{:?}", reported.insert(summary));
        }
        settled.then_some(())
    });
    daemon.await_health(200);
    assert_eq!(daemon.stop().events("workload_lost").count(), paths.len());
}

/// A link lives only as long as a pin or a descriptor of it, so these account for links too.
struct Holdings {
    kernel: Footprint,
    descriptors: usize,
    watches: usize,
}

impl Holdings {
    fn of(fleet: &Fleet, daemon: &Daemon) -> Self {
        let open = fs::read_dir(format!("/proc/{}/fdinfo", daemon.pid())).expect("a live daemon");
        let open: Vec<_> = open.filter_map(|it| fs::read_to_string(it.ok()?.path()).ok()).collect();
        let watches = open.iter().map(|info| info.matches("inotify wd:").count()).sum();
        Self { kernel: fleet.lab.footprint(), descriptors: open.len(), watches }
    }
}
