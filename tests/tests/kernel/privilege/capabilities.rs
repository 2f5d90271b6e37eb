//! What the daemon needs, what it gives up, and what another user can do to it.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::Path;

use enforcer_tests::{Outcome, Probe, tool};

use crate::support::fleet::Fleet;
use crate::support::run::NOBODY;

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn programs_that_cannot_load_are_fatal_with_the_cause() {
    let fleet = Fleet::new();
    let (lab, policy) = (&fleet.lab, fleet.policy(""));
    let mut agent = fleet.agent("/agents/a");
    let without = |capabilities: &str| {
        let mut command = lab.command(tool("setpriv", "util-linux"));
        command.args(["--inh-caps=-all", &format!("--bounding-set=-sys_admin,{capabilities}")]);
        command.arg(lab.enforcer_path());
        command
    };

    for (lacking, named) in [("-bpf", "CAP_BPF"), ("-net_admin", "CAP_NET_ADMIN")] {
        lab.apply_through(without(lacking), &policy).refused(named);
        let mut daemon = lab.launch().through(without(lacking)).spawn();
        assert_eq!(daemon.await_exit().code(), Some(1));
        assert!(daemon.stderr().contains(named), "{}", daemon.stderr());
        assert_eq!(daemon.records().events("loaded").count(), 0);
        assert_eq!(lab.status().policy, None);
        assert!(!fleet.gate_is_open("/agents/a"));
    }
    let _daemon = lab.launch().through(without("-sys_ptrace")).start();
    fleet.assert_confined(&mut agent);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_state_directory_that_cannot_hold_pins_is_fatal() {
    let fleet = Fleet::new();
    let mut command = fleet.lab.command(fleet.lab.enforcer_path());
    command.arg("--state-dir").arg(fleet.lab.directory().join("state"));
    fleet.lab.apply_through(command, &fleet.policy("")).refused("BPF file system");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn every_thread_of_the_daemon_keeps_only_four_capabilities() {
    // CAP_DAC_OVERRIDE, CAP_NET_ADMIN, CAP_PERFMON and CAP_BPF.
    const KEPT: u64 = 1 << 1 | 1 << 12 | 1 << 38 | 1 << 39;
    let fleet = Fleet::new();
    let daemon = fleet.lab.daemon(&fleet.lenient());
    for task in fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap() {
        // A thread may end meanwhile.
        let Ok(status) = fs::read_to_string(task.unwrap().path().join("status")) else { continue };
        let set = |name| {
            let bits = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
            u64::from_str_radix(bits.trim(), 16).unwrap()
        };
        assert_eq!([set("CapEff:"), set("CapPrm:")], [KEPT; 2], "{status}");
        // Root would get the rest back by executing anything.
        assert!(set("NoNewPrivs:") == 1 || set("CapBnd:") & !KEPT == 0, "{status}");
    }
    // They are enough for its work.
    daemon.reload(&fleet.lab, &fleet.policy(""));
    fleet.assert_confined(&mut fleet.gated_agent("/agents/a"));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn an_unprivileged_user_can_neither_hold_a_lock_nor_lift_enforcement() {
    let fleet = Fleet::new();
    let (lab, mut agent) = (&fleet.lab, fleet.agent("/agents/a"));
    lab.daemon(&fleet.policy("")).stop();
    let flock = |path: &Path| {
        let mut command = lab.command(tool("flock", "util-linux"));
        command.uid(NOBODY).gid(NOBODY).arg("--nonblock").arg(path);
        command
    };

    let locks = fs::read_dir(lab.state_dir().join("locks")).unwrap().map(|it| it.unwrap().path());
    let locks: Vec<_> = locks.chain([lab.state_dir()]).collect();
    assert!(locks.len() > 2, "{locks:?}");
    for lock in locks {
        assert!(File::open(&lock).is_ok());
        let outcome = Outcome::of(flock(&lock).arg("true"));
        assert!(outcome.stderr.contains("Permission denied"), "{outcome:#?}");
    }
    for arguments in [&["detach", "--all"][..], &["quarantine", "/agents/a"]] {
        let outcome = Outcome::of(lab.enforcer().uid(NOBODY).gid(NOBODY).args(arguments));
        assert_eq!(outcome.code, Some(1), "{outcome:#?}");
    }
    fleet.assert_confined(&mut agent);

    // What that user can lock holds nothing up, and nor do idle clients of the metrics port.
    lab.set_policy(&fleet.lenient());
    let open_to_all = [
        lab.policy_path(),
        lab.state_dir().parent().unwrap().into(),
        lab.cgroup_root().path().into(),
        fleet.cgroup("/agents/a").path().into(),
    ];
    let _holders = open_to_all.map(|path| {
        let mut holder = flock(&path);
        holder.arg(lab.probe_path());
        Probe::spawn(holder)
    });
    let daemon = lab.launch().start();
    fleet.assert_open(&mut agent);
    let _idle = [(); 8].map(|()| TcpStream::connect(daemon.metrics_address()).unwrap());
    daemon.reload(lab, &fleet.policy(""));
    fleet.assert_confined(&mut agent);
    daemon.await_health(200);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_selector_that_covers_the_root_or_the_daemon_is_refused() {
    let fleet = Fleet::new();
    let lab = &fleet.lab;
    for (pattern, why) in [("/launcher", "itself"), ("/*", "itself"), ("/", "root")] {
        lab.try_apply(&fleet.selecting(pattern, "")).refused(why);
        let mut daemon = lab.launch().spawn();
        assert_eq!(daemon.await_exit().code(), Some(1));
        assert!(daemon.stderr().contains(why), "{}", daemon.stderr());
        assert_eq!([lab.launcher().programs(), lab.cgroup_root().programs()], [0, 0]);
    }
    fleet.assert_open(&mut lab.probe_in(&lab.launcher()));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_taken_metrics_port_does_not_keep_the_daemon_from_enforcing() {
    let fleet = Fleet::new();
    let (lab, mut agent) = (&fleet.lab, fleet.agent("/agents/a"));
    lab.set_policy(&fleet.policy(""));
    let launch = lab.launch();
    let squatter = TcpListener::bind(launch.metrics_address()).unwrap();
    let mut daemon = launch.spawn();
    daemon.await_event("workload_gained", "/agents/a");
    fleet.assert_confined(&mut agent);
    assert!(daemon.stderr().contains("will keep trying"));
    drop(squatter);
    daemon.await_ready();
}
