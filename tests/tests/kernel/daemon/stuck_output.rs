//! An output that nobody reads delays no start, reload, attach or stop.

use std::fs::File;
use std::io::Read;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus, Stdio};
use std::thread;
use std::time::Duration;

use enforcer_tests::address::PUBLIC_V4;
use enforcer_tests::{Daemon, Lab, Outcome, Records, eventually, hash};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::fleet::{AUDIT, Fleet};
use crate::support::run::{Dialogue, python, shell};
use crate::support::stuck::{fifo, full_pipe, open_fifo, read_until};

/// Reloads twice, and has a new cgroup covered. It needs nothing that the daemon writes.
#[track_caller]
fn assert_in_control(fleet: &Fleet, daemon: &Daemon) {
    let mut agent = fleet.gated_agent("/agents/a");
    for (policy, open) in [(fleet.lenient(), true), (fleet.policy(""), false)] {
        fleet.lab.set_policy(&policy);
        let loaded = || fleet.lab.status().policy.filter(|loaded| *loaded == hash(&policy));
        eventually("the policy to be loaded", loaded);
        if open { fleet.assert_open(&mut agent) } else { fleet.assert_confined(&mut agent) }
    }
    fleet.assert_confined(&mut fleet.gated_agent("/agents/new"));
    daemon.await_health(200);
}

#[track_caller]
fn await_exit(process: &mut Child) -> ExitStatus {
    eventually("the process to end", || process.try_wait().unwrap())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_daemon_whose_streams_are_full_starts_reloads_attaches_and_stops() {
    let fleet = Fleet::new();
    let (_reader, writer) = full_pipe();
    // Audit mode gives it warnings to print before it has attached anything.
    fleet.lab.set_policy(&fleet.policy(AUDIT));
    let mut enforcer = fleet.lab.enforcer();
    enforcer.stdout(writer.try_clone().unwrap());
    let daemon = fleet.lab.launch().through(enforcer).stderr(writer).arg("--log=-").start();
    assert_in_control(&fleet, &daemon);
    daemon.await_metric("enforcer_sink_failing{sink=\"stdout\"}", 1);
    assert_eq!(daemon.stop().events("loaded").count(), 3);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn what_a_daemon_said_to_a_full_stream_arrives_in_order_once_that_is_read() {
    let fleet = Fleet::new();
    let (mut reader, writer) = full_pipe();
    let policies = [fleet.policy(""), fleet.lenient()];
    fleet.lab.set_policy(&policies[0]);
    let daemon = fleet.lab.launch().stderr(writer).start();
    daemon.reload(&fleet.lab, &policies[1]);
    let [first, second] = policies.map(|policy| format!("loaded the policy {:.12}", hash(&policy)));
    let said = read_until(&mut reader, &second);
    assert!(said.split_once(&second).unwrap().0.contains(&first), "{said}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_fifo_with_no_reader_delays_no_daemon_and_gets_its_records_later() {
    let fleet = Fleet::new();
    let log = fifo(&fleet.lab, "log");
    fleet.lab.set_policy(&fleet.policy(""));
    let daemon = fleet.lab.launch().log(&log).start();
    assert_in_control(&fleet, &daemon);
    daemon.await_metric("enforcer_sink_failing{sink=\"stdout\"}", 1);

    let mut reader = open_fifo(&log);
    let mut text = read_until(&mut reader, "/agents/new");
    daemon.end();
    reader.read_to_string(&mut text).unwrap();
    let records = Records::parse(&text);
    assert!(records.events("loaded").count() == 3 && records.is_contiguous(), "{text}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_full_notify_socket_delays_no_daemon_and_hears_that_it_is_ready_later() {
    let fleet = Fleet::new();
    let path = fleet.lab.directory().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_nonblocking(true).unwrap();
    // A socket for each message, so that it is the receiver's queue that fills.
    let send = || {
        let socket = UnixDatagram::unbound().unwrap();
        socket.set_nonblocking(true).and_then(|()| socket.send_to(b"X=1", &path))
    };
    assert!((0..100_000).any(|_| send().is_err()));
    fleet.lab.set_policy(&fleet.policy(""));
    let mut enforcer = fleet.lab.enforcer();
    enforcer.env("NOTIFY_SOCKET", &path);
    let daemon = fleet.lab.launch().through(enforcer).start();
    assert_in_control(&fleet, &daemon);

    let mut awaited = vec!["READY=1\n", "WATCHDOG=1\n", "STATUS=covering 2 workloads\n"];
    eventually("systemd to be told", || {
        let mut message = [0; 4096];
        let length = systemd.recv(&mut message).ok()?;
        awaited.retain(|awaited| awaited.as_bytes() != &message[..length]);
        awaited.is_empty().then_some(())
    });
    assert!((0..100_000).any(|_| send().is_err()));
    daemon.end();
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn apply_enforces_before_its_warnings_are_read_and_loses_none() {
    let fleet = Fleet::new();
    let (mut reader, writer) = full_pipe();
    let mut agent = fleet.agent("/agents/a");
    fleet.lab.set_policy(&fleet.policy("deny = ['10.0.0.1/8']"));
    let mut apply = fleet.lab.enforcer();
    apply.args(["apply", "--policy"]).arg(fleet.lab.policy_path());
    let mut apply = apply.stdout(Stdio::null()).stderr(writer).spawn().unwrap();
    fleet.gated_agent("/agents/a");
    fleet.assert_confined(&mut agent);
    read_until(&mut reader, "has bits set past its prefix");
    assert!(await_exit(&mut apply).success());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_run_whose_outputs_are_stuck_starts_and_ends_with_its_commands_status() {
    let lab = Lab::new();
    let site = lab.remote(PUBLIC_V4);
    let script = format!("{} tcp {} >/dev/null 2>&1; exit 7", lab.probe_path(), site.address());
    let (_reader, writer) = full_pipe();
    let start = |log| {
        // This rule has a warning, which comes before the fork.
        let mut run = shell(&lab.run().log(log).allow("10.0.0.1/8"), &script);
        run.stdout(writer.try_clone().unwrap()).stderr(writer.try_clone().unwrap()).spawn().unwrap()
    };
    let file = lab.directory().join("log.jsonl");
    for mut run in ["-".into(), fifo(&lab, "fifo"), file.clone()].map(start) {
        assert_eq!(await_exit(&mut run).code(), Some(7));
    }
    assert_eq!(Records::read(&file).decisions(), ["deny not_allowed public"]);
    assert!(site.received().is_empty() && lab.run_cgroups().is_empty());
}

/// A run whose command has ended, with far more records than its FIFO holds.
fn run_with_a_backlog(lab: &Lab, name: &str) -> (Dialogue, File) {
    let script = format!(
        "for port in range(1, 1501): socket.socket().connect_ex(('{PUBLIC_V4}', port))\nprint('done')\nsys.exit(7)"
    );
    let log = fifo(lab, name);
    let reader = open_fifo(&log);
    let mut run = python(&lab.run().log(log).arg("--quiet"), &script);
    let mut run = Dialogue::start(run.stderr(Stdio::piped()));
    assert_eq!(run.hear(), "done");
    eventually("the command's cgroup to go", || lab.run_cgroups().is_empty().then_some(()));
    (run, reader)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_signal_ends_a_run_that_is_only_waiting_for_its_log() {
    let lab = Lab::new();
    for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP] {
        let (mut run, mut reader) = run_with_a_backlog(&lab, signal.as_str());
        run.signal(signal);
        // Read slowly but steadily, the log never counts as stuck.
        let status = eventually("the run to end", || {
            thread::sleep(Duration::from_millis(500));
            let _ = reader.read(&mut [0; 2048]);
            run.process.try_wait().unwrap()
        });
        assert_eq!(status.code(), Some(7));
        read_until(run.process.stderr.as_mut().unwrap(), "the log is incomplete");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_late_reader_still_gets_every_record_of_a_run() {
    let lab = Lab::new();
    let (mut run, mut reader) = run_with_a_backlog(&lab, "log");
    let mut text = String::new();
    eventually("the log to end", || reader.read_to_string(&mut text).ok());
    assert_eq!((run.status().code(), Records::parse(&text).accounted()), (Some(7), 1500));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn one_sigterm_ends_a_run_whose_relayed_output_is_not_read() {
    let lab = Lab::new();
    let (mut ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
    // The pipe stays full only once the socket behind it is.
    let script = "
import select
while select.select([], [1], [], 1)[1]: os.write(1, b'x' * 4096)
print('full', file=sys.stderr)
signal.pause()";
    let mut run = python(&lab.run(), script);
    run.stdout(std::os::fd::OwnedFd::from(theirs)).stderr(Stdio::piped());
    let mut run = run.spawn().unwrap();
    run.stderr.as_mut().unwrap().read_exact(&mut [0; 4]).unwrap();
    kill(Pid::from_raw(run.id().cast_signed()), Signal::SIGTERM).unwrap();
    assert_eq!(await_exit(&mut run).signal(), Some(libc::SIGTERM));
    ours.read_exact(&mut [0; 4096]).unwrap();
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_policy_that_is_a_fifo_or_a_device_hangs_nothing() {
    let fleet = Fleet::new();
    let lab = &fleet.lab;
    let pipe = fifo(lab, "pipe.toml");
    let refusal = |command: &[&str], policy: &str| {
        let mut enforcer = lab.enforcer();
        enforcer.args(command.iter().map(|word| if *word == "FILE" { policy } else { word }));
        let mut process = enforcer.stderr(Stdio::piped()).spawn().unwrap();
        assert!(!await_exit(&mut process).success(), "{command:?}");
        read_until(process.stderr.as_mut().unwrap(), "help: give the path of a TOML file");
    };
    for policy in [pipe.to_str().unwrap(), "/dev/zero"] {
        refusal(&["run", "--policy", "FILE", "true"], policy);
        refusal(&["apply", "--policy", "FILE"], policy);
        refusal(&["daemon", "--policy", "FILE"], policy);
        refusal(&["check", "FILE"], policy);
    }
    let piped = format!("echo 'version = 1' | {} check /dev/stdin", lab.enforcer_path());
    Outcome::of(lab.command("sh").args(["-c", &piped])).succeeded();

    let daemon = lab.daemon(&fleet.policy(""));
    std::fs::rename(&pipe, lab.policy_path()).unwrap();
    daemon.await_records("a refusal", |records| records.events("refused").count() > 0);
    assert_in_control(&fleet, &daemon);
}
