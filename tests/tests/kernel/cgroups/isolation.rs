//! What one workload does with its own cgroups costs no other its records or its revocations.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::time::Instant;

use enforcer_tests::Protocol::Tcp;
use enforcer_tests::wire::Request;
use enforcer_tests::{Cgroup, EPERM, Lab};
use nix::fcntl::{OFlag, openat};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use nix::sys::signal::Signal;
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, unlinkat};

use crate::support::fleet::Fleet;
use crate::support::flows::{assert_aborted, flow};

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn short_jobs_among_many_cgroups_do_not_keep_the_audit_from_another_workload() {
    const JOBS: usize = 100;
    let fleet = Fleet::new();
    let idle: Vec<_> = (0..1000).map(|it| fleet.cgroup(&format!("/agents/a/idle{it}"))).collect();
    idle.iter().for_each(|cgroup| drop(cgroup.child("below")));
    let mut other = fleet.agent("/agents/b/inner");
    let mut daemon = fleet.lab.daemon(&fleet.policy(""));

    // Each job has gone by the time that its record is named, so no search for it ends early.
    daemon.signal(Signal::SIGSTOP);
    for job in (0..JOBS).map(|number| format!("/agents/a/job{number}")) {
        let mut agent = fleet.agent(&job);
        assert_eq!(agent.reach(Tcp, fleet.site.address()), Err(EPERM));
        agent.finish();
        fleet.remove(&job);
    }
    assert_eq!(other.reach(Tcp, fleet.site.address()), Err(EPERM));
    let visits = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).unwrap();
    visits.add_watch(idle[500].path(), AddWatchFlags::IN_OPEN | AddWatchFlags::IN_CLOSE).unwrap();
    let started = Instant::now();
    daemon.signal(Signal::SIGCONT);
    let records = daemon.await_records("every record", |it| it.attempts().count() == JOBS + 1);

    assert_eq!(records.attempts().last().unwrap().text("cgroup"), Some("/agents/b/inner"));
    let events = std::iter::from_fn(|| visits.read_events().ok()).flatten();
    let searches = events.filter(|it| it.name.is_none()).count() as u64 / 2;
    // The budget is a search of this tree each second, and two in advance.
    assert!(searches <= 3 + started.elapsed().as_secs(), "{searches} searches for {JOBS} jobs");
    assert!(searches < JOBS as u64 / 2, "{searches} searches for {JOBS} jobs");
    assert!(fleet.site.received().is_empty());
}

/// Cgroups nested until their path is twice `PATH_MAX`. The lab cannot remove those by path.
struct Abyss(Vec<OwnedFd>);

impl Abyss {
    fn name() -> String {
        "n".repeat(255)
    }

    fn under(top: &Cgroup) -> Self {
        let mut levels: Vec<OwnedFd> = vec![File::open(top.path()).unwrap().into()];
        for depth in 0..32 {
            mkdirat(&levels[depth], &*Self::name(), Mode::S_IRWXU).unwrap();
            levels.push(
                openat(&levels[depth], &*Self::name(), OFlag::O_CLOEXEC, Mode::empty()).unwrap(),
            );
        }
        Self(levels)
    }
}

impl Drop for Abyss {
    fn drop(&mut self) {
        for parent in self.0.iter().rev().skip(1) {
            let _ = unlinkat(parent, &*Self::name(), UnlinkatFlags::RemoveDir);
        }
    }
}

fn gaps(lab: &Lab, workload: &str) -> String {
    let report: serde_json::Value =
        serde_json::from_str(&lab.call(&["verify", "--json"]).succeeded()).unwrap();
    let entry =
        report["workloads"].as_array().unwrap().iter().find(|it| it["workload"] == workload);
    entry.unwrap()["gaps"].to_string()
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_workload_that_nests_cgroups_past_path_max_affects_only_itself() {
    let fleet = Fleet::new();
    let lab = &fleet.lab;
    let [mut deep, mut revoked, mut held] =
        ["a", "b", "c"].map(|it| fleet.agent(&format!("/agents/{it}")));
    let _abyss = Abyss::under(&fleet.cgroup("/agents/a"));
    let daemon = lab.daemon(&fleet.lenient());
    let [own, going] = [&mut deep, &mut revoked].map(|it| flow(it, Tcp, fleet.site.address()));
    let to_broker = flow(&mut held, Tcp, fleet.broker.address());

    lab.call(&["quarantine", "/agents/c"]).succeeded();
    assert_aborted(&mut held, &[to_broker]);
    daemon.reload(lab, &fleet.policy(""));
    assert_aborted(&mut revoked, &[going]);
    assert_aborted(&mut deep, &[own]);
    daemon.await_health(200);
    assert!(gaps(lab, "/agents/a").contains("cannot be examined"));
    assert!(!gaps(lab, "/agents/b").contains("cannot be examined"));
    let warned =
        |it: &&enforcer_tests::Record| it.text("message").is_some_and(|it| it.contains("too long"));
    let records = daemon.stop();
    let warnings: Vec<_> = records.events("revoked").filter(warned).collect();
    assert!(
        !warnings.is_empty() && warnings.iter().all(|it| it.text("workload") == Some("/agents/a"))
    );
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_pattern_that_leads_past_path_max_is_reported_and_the_rest_are_covered() {
    let fleet = Fleet::new();
    let _abyss = Abyss::under(&fleet.cgroup("/deep"));
    let mut agent = fleet.agent("/agents/a");
    let deep = fleet.profile("deep", &format!("/deep{}", "/*".repeat(20)), "");
    let policy = format!("version = 1\n{deep}{}", fleet.profile("agent", "/agents/*", ""));
    fleet.lab.try_apply(&policy).refused("may be NOT COVERED");
    fleet.assert_confined(&mut agent);
    assert!(!fleet.lab.status().healthy);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn one_tenants_many_workloads_leave_room_in_the_buffer_for_another_tenant() {
    let fleet = Fleet::new();
    let mut other = fleet.agent("/other");
    fleet.cgroup("/agents");
    fleet.lab.apply(&(fleet.children("") + &fleet.profile("other", "/other", "")));
    // Each may take half of what is left.
    for number in 0..20 {
        let scan = Request::Scan { to: fleet.site.address(), times: 8 + (25_000 >> number) };
        fleet.agent(&format!("/agents/{number}")).ask::<u32>(scan).unwrap();
    }
    assert_eq!(other.flood(Tcp, fleet.site.address(), 1_000), [(EPERM as i32, 1_000)].into());
    let status = fleet.lab.status();
    assert!(status.workload("/agents/19").lost > 0);
    assert_eq!(status.workload("/other").lost, 0);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_oddly_named_child_is_listed_and_quarantined_alone_by_the_name_that_is_printed() {
    let fleet = Fleet::new();
    let mut sibling = fleet.agent("/agents/ok");
    fleet.lab.apply(&fleet.children(""));
    for (name, printed) in [("enforcer-proof-job", "enforcer-proof-job"), ("e\x1b", r"e\u{1b}")] {
        let (mut agent, printed) =
            (fleet.agent(&format!("/agents/{name}")), format!("/agents/{printed}"));
        assert!(fleet.lab.call(&["status"]).succeeded().contains(&printed));
        fleet.lab.call(&["quarantine", &printed]).succeeded();
        fleet.assert_cut_off(&mut agent);
    }
    fleet.assert_confined(&mut sibling);
}
