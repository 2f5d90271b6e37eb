//! Once the command has started, a fault of `run` changes neither its status nor its records.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

use enforcer_tests::address::PUBLIC_V4;
use enforcer_tests::{Lab, Run, eventually};

use crate::support::run::{Dialogue, outcome, python, shell};
use crate::support::stuck::set_limit;

/// A command that makes three denied attempts for each line, and exits with 7 at an empty one.
fn start(lab: &Lab, run: &Run) -> (Dialogue, PathBuf) {
    let script = format!(
        "while input(): print({{socket.socket().connect_ex(('{PUBLIC_V4}', 80)) for _ in range(3)}})\nsys.exit(7)"
    );
    let stderr = lab.write("stderr", "");
    let mut command = Dialogue::start(python(run, &script).stderr(File::create(&stderr).unwrap()));
    assert_eq!(command.ask("go"), format!("{{{}}}", libc::EPERM));
    (command, stderr)
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_failed_refresh_leaves_the_command_running_with_its_true_status_and_exact_counts() {
    let lab = Lab::new();
    let (run, site) = (lab.run(), lab.remote_at((PUBLIC_V4, 80).into()));
    let (mut command, stderr) = start(&lab, &run);
    let await_words = |words| {
        eventually(words, || fs::read_to_string(&stderr).unwrap().contains(words).then_some(()))
    };

    set_limit(&lab, command.process.id(), "nofile", "8");
    await_words("Too many open files");
    assert_eq!(command.ask("go"), format!("{{{}}}", libc::EPERM));
    set_limit(&lab, command.process.id(), "nofile", "1024");
    await_words("refreshed again");

    command.ask("");
    assert_eq!((command.status().code(), run.records().accounted()), (Some(7), 6));
    assert!(site.received().is_empty() && lab.run_cgroups().is_empty());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_command_whose_links_cannot_be_restored_is_killed_and_its_records_are_kept() {
    let lab = Lab::new();
    let run = lab.run();
    let (mut command, stderr) = start(&lab, &run);
    let pins = fs::read_dir(lab.state_dir().join("runs")).unwrap().next().unwrap().unwrap().path();
    // An empty and read-only folder in place of the pins: none is found, and none can be made.
    let (flags, none) = (nix::mount::MsFlags::MS_RDONLY, None::<&str>);
    nix::mount::mount(Some("tmpfs"), &pins, Some("tmpfs"), flags, none).unwrap();

    assert_eq!((command.status().signal(), run.records().accounted()), (Some(libc::SIGKILL), 3));
    assert!(fs::read_to_string(stderr).unwrap().contains("killing the command"));
    let is_dead = || lab.run_cgroups().iter().all(|cgroup| !cgroup.is_populated());
    eventually("the command to die", || is_dead().then_some(()));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn under_any_limit_on_descriptors_125_means_that_nothing_ran() {
    let lab = Lab::new();
    let mut statuses = Vec::new();
    for limit in (16..=96).step_by(8) {
        let ran = lab.write(&format!("ran-{limit}"), "");
        std::os::unix::fs::chown(&ran, Some(crate::support::run::NOBODY), None).unwrap();
        let run = shell(&lab.run(), &format!("echo ran > {}; exit 7", ran.display()));
        let mut limited = lab.command("prlimit");
        limited.arg(format!("--nofile={limit}")).arg(run.get_program()).args(run.get_args());
        let (code, said) = outcome(&mut limited);
        let expected = if fs::read(ran).unwrap().is_empty() { 125 } else { 7 };
        assert_eq!(code, Some(expected), "with {limit} descriptors: {said}");
        assert!(!said.contains("kernel") && !said.contains("is refused"), "a false cause: {said}");
        statuses.push(expected);
    }
    assert!(statuses.contains(&125) && statuses.contains(&7), "{statuses:?}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_run_that_can_start_no_thread_says_so_and_exits_with_125() {
    let lab = Lab::new();
    let mut strace = lab.command(enforcer_tests::tool("strace", "strace"));
    strace.args(["--output=/dev/null", "--inject=clone,clone3:error=EAGAIN", lab.enforcer_path()]);
    let (code, said) = outcome(strace.args(["run", "--", "true"]));
    assert!(code == Some(125) && said.contains("pids.max"), "{code:?}: {said}");
    assert_eq!(lab.run_cgroups(), []);
}
