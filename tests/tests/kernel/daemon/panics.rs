//! A panic on any thread ends the process, and opens nothing.
//!
//! The binary has no hook for this. strace fails a call that a library takes to be infallible.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus, Stdio};

use enforcer_tests::Protocol::Tcp;
use enforcer_tests::worker::Process;
use enforcer_tests::{EPERM, Lab, Probe, eventually, tool};
use nix::sys::signal::Signal;

use crate::support::fleet::Fleet;

/// tokio panics if it cannot wait for events.
const WAITING: &str = "?epoll_wait,epoll_pwait,?epoll_pwait2";
/// The standard library panics if a sleep fails. Only a thread that is not the first one sleeps.
const TIMING: &str = "clock_nanosleep";

/// Makes these calls fail in every thread of a process, until that ends.
struct Sabotage(Child);

impl Sabotage {
    fn start(lab: &Lab, pid: u32, calls: &str) -> Self {
        let said = lab.write("strace", "");
        let mut strace = lab.command(tool("strace", "strace"));
        strace.args(["--follow-forks", "--output=/dev/null"]).arg(format!("--attach={pid}"));
        strace.arg(format!("--trace={calls}")).arg(format!("--inject={calls}:error=EIO"));
        let strace = Self(strace.stderr(File::create(&said).unwrap()).spawn().unwrap());
        let attached = || fs::read_to_string(&said).unwrap().contains("attached").then_some(());
        eventually("strace to attach", attached);
        strace
    }
}

impl Drop for Sabotage {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[track_caller]
fn assert_loud(status: ExitStatus, said: &str, thread: &str) {
    assert_eq!(status.signal(), Some(libc::SIGABRT), "{said}");
    assert!(said.contains(&format!("the thread `{thread}")) && said.contains("panicked"), "{said}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_panic_on_any_thread_ends_the_daemon() {
    let fleet = Fleet::new();
    let mut agent = fleet.agent("/agents/a");
    let mut daemon = fleet.lab.daemon(&fleet.policy(""));
    let _sabotage = Sabotage::start(&fleet.lab, daemon.pid(), TIMING);
    assert_loud(daemon.await_exit(), &daemon.stderr(), "monitor");
    fleet.assert_confined(&mut agent);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_panic_on_any_thread_ends_the_audit_and_another_takes_its_place() {
    let fleet = Fleet::new();
    let mut agent = fleet.agent("/agents/a");
    let daemon = fleet.lab.daemon(&fleet.policy(""));
    let audit = daemon.worker("audit");
    let _sabotage = Sabotage::start(&fleet.lab, audit.0, WAITING);
    let _ = daemon.get("/healthz");
    eventually("the audit to end", || (!audit.is_alive()).then_some(()));
    daemon.await_metric("enforcer_audit_restarts_total", 1);
    let said = daemon.stderr();
    assert!(said.contains("the thread `http` panicked") && said.contains("SIGABRT"), "{said}");
    fleet.assert_confined(&mut agent);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_panic_on_any_thread_ends_the_broker() {
    let lab = Lab::new();
    let config = lab.write("broker.toml", "version = 1\nlisten = '127.0.0.1:3128'\n[tenants.a]\n");
    let stderr = lab.write("stderr", "");
    let mut broker = lab.enforcer();
    broker.args(["broker", "--config"]).arg(config).stdout(Stdio::null());
    let mut broker = broker.stderr(File::create(&stderr).unwrap()).spawn().unwrap();
    let said = || fs::read_to_string(&stderr).unwrap();
    eventually("the broker to listen", || said().contains("listening").then_some(()));
    let _sabotage = Sabotage::start(&lab, broker.id(), WAITING);
    let _ = std::net::TcpStream::connect("127.0.0.1:3128");
    assert_loud(eventually("the broker to end", || broker.try_wait().unwrap()), &said(), "");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_panic_on_any_thread_ends_a_run_and_its_command_and_leaves_the_cgroup_covered() {
    let fleet = Fleet::new();
    let (lab, stderr) = (&fleet.lab, fleet.lab.write("stderr", ""));
    let mut run = lab.run().broker(fleet.broker.address()).command(lab.probe_path());
    run.stderr(File::create(&stderr).unwrap());
    let mut agent = Probe::spawn(run);
    let [cgroup] = &lab.run_cgroups()[..] else { panic!("one cgroup") };
    let controller = Process(agent.process().id());
    let audit = controller.worker("audit");
    let _sabotage = Sabotage::start(lab, controller.0, TIMING);

    // The thread that watches the audit sleeps before it starts another.
    audit.signal(Signal::SIGKILL);
    let status = eventually("the run to end", || agent.process().try_wait().unwrap());
    assert_loud(status, &fs::read_to_string(stderr).unwrap(), "audit");
    eventually("the command to be killed", || (!cgroup.is_populated()).then_some(()));

    let mut late = lab.probe_in(cgroup);
    assert_eq!(late.reach(Tcp, fleet.site.address()), Err(EPERM));
    fleet.assert_confined(&mut late);
}
