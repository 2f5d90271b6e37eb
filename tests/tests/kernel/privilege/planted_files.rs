//! Root does not open, mount or expose what a workload could have planted.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, lchown, symlink};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use enforcer_tests::Protocol::Tcp;
use enforcer_tests::{Lab, Outcome, eventually, tool};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::fleet::Fleet;
use crate::support::run::{Dialogue, NOBODY, outcome, python, shell};
use crate::support::stuck::fifo;

fn users_folder(lab: &Lab) -> PathBuf {
    let folder = lab.write("home/file", "").with_file_name("");
    chown(&folder, Some(NOBODY), None).unwrap();
    folder
}

fn plant_link(link: &Path, target: &Path) {
    symlink(target, link).unwrap();
    lchown(link, Some(NOBODY), None).unwrap();
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_log_that_another_user_could_have_planted_is_refused() {
    let fleet = Fleet::new();
    let lab = &fleet.lab;
    lab.set_policy(&fleet.policy(""));
    let (home, precious) = (users_folder(lab), lab.write("precious", "kept\n"));
    let [linked, behind_roots] = ["linked", "roots"].map(|name| home.join(name));
    fs::hard_link(&precious, &linked).unwrap();
    plant_link(&home.join("users"), &precious);
    symlink(home.join("users"), &behind_roots).unwrap();
    let owned = [lab.write("home/owned", ""), fifo(lab, "home/fifo")];
    owned.iter().for_each(|file| chown(file, Some(NOBODY), None).unwrap());

    let cases = [
        (&linked, "it is a hard link"),
        (&behind_roots, "users is a symbolic link that user 65534 made"),
        (&owned[0], "belongs to user 65534"),
        (&owned[1], "belongs to user 65534"),
    ];
    for (log, cause) in cases {
        let (code, said) = outcome(&mut lab.run().log(log).command("true"));
        assert!(code == Some(125) && said.contains(cause), "{code:?}: {said}");
        let mut daemon = lab.launch().log(log).spawn();
        assert!(!daemon.await_exit().success() && daemon.stderr().contains(cause));
    }
    assert_eq!(fs::read_to_string(precious).unwrap(), "kept\n");
    Outcome::of(&mut lab.run().log(home.join("new")).command("true")).succeeded();
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_daemon_follows_its_logs_name_to_nothing_that_was_planted() {
    let fleet = Fleet::new();
    let (lab, mut agent) = (&fleet.lab, fleet.agent("/agents/a"));
    lab.set_policy(&fleet.policy(""));
    let (log, precious) = (users_folder(lab).join("log"), lab.write("precious", "kept\n"));
    let daemon = lab.launch().log(&log).start();
    let plants: [&dyn Fn(&Path); 3] = [
        &|place| fs::hard_link(&precious, place).unwrap(),
        &|place| plant_link(place, &precious),
        &|place| fs::rename(fifo(lab, "fifo"), place).unwrap(),
    ];
    for (port, plant) in (1..).zip(plants) {
        plant(&log.with_extension("new"));
        fs::rename(log.with_extension("new"), &log).unwrap();
        agent.reach(Tcp, (fleet.site.address().ip(), port).into()).unwrap_err();
        daemon.await_metric("enforcer_sink_failing{sink=\"file\"}", 1);
        fs::remove_file(&log).unwrap();
        daemon.await_metric("enforcer_sink_failing{sink=\"file\"}", 0);
        let has_port = |record: &enforcer_tests::Record| record.number("port") == Some(port.into());
        eventually("its record", || daemon.records().attempts().any(has_port).then_some(()));
    }
    assert_eq!(fs::read_to_string(precious).unwrap(), "kept\n");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_planted_link_opens_no_hidden_socket_and_no_closed_folder() {
    let lab = Lab::new();
    let home = users_folder(&lab);
    let _engine = UnixListener::bind("/run/docker.sock").unwrap();
    fs::set_permissions("/run/docker.sock", Permissions::from_mode(0o777)).unwrap();
    let inner = lab.write("closed/inner/secret", "").with_file_name("");
    fs::set_permissions(lab.directory().join("closed"), Permissions::from_mode(0o700)).unwrap();
    plant_link(&home.join("agent.sock"), "/run/docker.sock".as_ref());
    plant_link(&home.join("docs"), &inner);
    plant_link(&home.join("programs"), "/usr/bin".as_ref());

    let with =
        |option: &str, path: &Path| outcome(&mut shell(&lab.run().arg(option).arg(path), ":"));
    for (option, name) in
        [("--allow-socket", "agent.sock"), ("--read", "docs"), ("--write", "docs")]
    {
        let (code, said) = with(option, &home.join(name));
        assert!(code == Some(125) && said.contains("could have planted"), "{code:?}: {said}");
        assert_eq!(with(option, &fs::canonicalize(home.join(name)).unwrap()).0, Some(0));
    }
    let (code, said) = with("--read", &home.join("programs"));
    assert!(code == Some(0) && !said.contains("planted"), "{code:?}: {said}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_planted_link_empties_no_folder_of_another_user() {
    let lab = Lab::new();
    let (home, page) = (users_folder(&lab), lab.write("docs/page", ""));
    let link = home.join("screens");
    plant_link(&link, page.parent().unwrap());
    let mut run = python(&lab.run(), &format!("attempt(open, '{}')", page.display()));
    assert_eq!(Outcome::of(run.env("SCREENDIR", &link)).succeeded(), "ok\n");

    chown(page.parent().unwrap(), Some(NOBODY), None).unwrap();
    assert_eq!(Outcome::of(&mut run).succeeded(), "ENOENT\n");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_command_does_not_start_in_a_cgroup_that_took_the_place_of_its_own() {
    let fleet = Fleet::new();
    let (lab, trace) = (&fleet.lab, fleet.lab.write("trace", ""));
    let mut run = lab.run().command(lab.probe_path());
    run.arg("tcp").arg(fleet.site.address().to_string());
    // `run` takes over its signals once the cgroup is covered, and before the fork.
    let mut strace = lab.command(tool("strace", "strace"));
    strace
        .args(["--trace=signalfd4", "--inject=signalfd4:signal=STOP:when=1", "--output"])
        .arg(&trace);
    let mut run = Dialogue::start(strace.arg(run.get_program()).args(run.get_args()));
    let is_stopped = || fs::read_to_string(&trace).unwrap().contains("stopped by SIGSTOP");
    eventually("the run to stop", || is_stopped().then_some(()));

    let [cgroup] = &lab.run_cgroups()[..] else { panic!("one cgroup") };
    cgroup.remove().and_then(|()| fs::create_dir(cgroup.path())).unwrap();
    let child = fs::read_to_string(format!("/proc/{0}/task/{0}/children", run.process.id()));
    kill(Pid::from_raw(child.unwrap().trim().parse().unwrap()), Signal::SIGCONT).unwrap();
    assert_eq!(run.status().code(), Some(125));
    assert!(fleet.site.received().is_empty());
}
