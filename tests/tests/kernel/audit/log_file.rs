//! The log file survives a full disk, its own rotation and logrotate, and holds only whole lines.

use std::fs;
use std::os::unix::fs::{lchown, symlink};
use std::path::Path;

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::wire::Request;
use enforcer_tests::{Outcome, Records, eventually};
use nix::mount::{MsFlags, mount};

use crate::support::fleet::Fleet;
use crate::support::scan::scan;

/// All that the files hold, oldest first.
fn read(files: &[impl AsRef<Path>]) -> Records {
    Records(files.iter().flat_map(|file| Records::read(file.as_ref()).0).collect())
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_full_disk_stalls_nothing_and_the_counts_add_up_afterwards() {
    let fleet = Fleet::new();
    let lab = &fleet.lab;
    let disk = lab.directory().join("disk");
    fs::create_dir(&disk).unwrap();
    let resize =
        |flags, size| mount(Some("tmpfs"), &disk, Some("tmpfs"), flags, Some(size)).unwrap();
    resize(MsFlags::empty(), "size=64k");
    let mut agent = fleet.agent("/agents/a");
    lab.set_policy(&fleet.policy("record = \"denied\""));
    let daemon = lab.launch().log(disk.join("audit.jsonl")).arg("--record-budget=0").start();

    let mut attempts = scan(&fleet, &mut agent, 1_000);
    daemon.await_metric("enforcer_sink_failing{sink=\"file\"}", 1);
    eventually("more decisions to be queued than the sink's queue holds", || {
        // Under a new name, so that these are not folded into the last.
        assert_eq!(agent.ask(Request::Rename(attempts.to_string().into())), Ok(()));
        attempts += scan(&fleet, &mut agent, 2_000);
        (attempts - lab.status().workload("/agents/a").lost > 60_000).then_some(())
    });
    assert_eq!(agent.reach(Tcp, fleet.broker.address()), Ok(()));
    assert!(Records::read(daemon.log_path()).accounted() < 1_000);

    resize(MsFlags::MS_REMOUNT, "size=64m");
    daemon.await_metric("enforcer_sink_failing{sink=\"file\"}", 0);
    daemon.await_records("the backlog to be written", |records| records.accounted() >= attempts);
    let records = daemon.stop();
    assert_eq!(records.accounted(), attempts);
    assert!(records.of_type("lost").any(|it| it.text("reason") == Some("sink")));
    assert!(records.is_contiguous());
    assert!(fleet.site.received().is_empty());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_line_of_a_run_that_a_full_disk_cut_short_is_completed() {
    let fleet = Fleet::new();
    let (lab, disk) = (&fleet.lab, fleet.lab.directory().join("disk"));
    fs::create_dir(&disk).unwrap();
    let resize =
        |flags, size| mount(Some("tmpfs"), &disk, Some("tmpfs"), flags, Some(size)).unwrap();
    resize(MsFlags::empty(), "size=64k,mode=755");
    let (log, stderr) = (disk.join("run.jsonl"), lab.write("stderr", ""));
    let mut run = lab.enforcer();
    run.args(["run", "--quiet", "--user=65534", "--log"]).arg(&log).args(["--", lab.probe_path()]);
    run.stderr(fs::File::create(&stderr).unwrap());
    let mut agent = enforcer_tests::Probe::spawn(run);

    let attempts = scan(&fleet, &mut agent, 1_000);
    let said = || fs::read_to_string(&stderr).unwrap();
    eventually("the disk to fill", || said().contains("No space left").then_some(()));
    resize(MsFlags::MS_REMOUNT, "size=64m");
    agent.finish();
    let text = fs::read_to_string(&log).unwrap();
    assert!(text.lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()));
    let records = Records::read(&log);
    assert!(records.accounted() == attempts && records.is_contiguous());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn rotation_bounds_the_disk_and_loses_no_line_between_files() {
    let fleet = Fleet::new();
    let mut agent = fleet.agent("/agents/a");
    fleet.lab.set_policy(&fleet.policy(""));
    let daemon = fleet.lab.launch().arg("--log-max-size=50kB").arg("--log-keep=2").start();
    scan(&fleet, &mut agent, 2_000);
    let log = daemon.log_path().to_owned();
    daemon.stop();

    let files = [log.with_added_extension("2"), log.with_added_extension("1"), log.clone()];
    assert!(files.iter().all(|file| fs::metadata(file).unwrap().len() <= 50_000));
    assert!(!log.with_added_extension("3").exists());
    let records = read(&files);
    assert!(records.is_contiguous());
    assert_eq!(records.attempts().last().unwrap().number("port"), Some(2_000));
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_log_follows_logrotate_whether_it_renames_or_truncates() {
    let fleet = Fleet::new();
    let mut agent = fleet.agent("/agents/a");
    let daemon = fleet.lab.daemon(&fleet.policy(""));
    let log = daemon.log_path().to_owned();
    let [renamed, copied] = ["renamed", "copied"].map(|it| log.with_added_extension(it));
    let mut attempt = |protocol| {
        agent.reach(protocol, fleet.site.address()).unwrap_err();
        eventually("its record", || daemon.records().attempts().next().cloned());
    };

    attempt(Tcp);
    fs::rename(&log, &renamed).unwrap();
    attempt(Udp);
    fs::copy(&log, &copied).unwrap();
    fs::write(&log, "").unwrap();
    scan(&fleet, &mut agent, 1);
    daemon.stop();

    let files = [renamed, copied, log];
    assert!(files.iter().all(|file| Records::read(file).accounted() == 1));
    assert!(read(&files).is_contiguous());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn numbers_carry_on_after_a_reboot_and_a_torn_line_goes() {
    let fleet = Fleet::new();
    let earlier = r#"{"time":"2026-01-01T00:00:00Z","seq":41,"host":"h","type":"lost","count":5}"#;
    let log = fleet.lab.write("audit.jsonl", format!("{earlier}\n{}", &earlier[..30]));
    fleet.lab.set_policy(&fleet.policy(""));
    let records = fleet.lab.launch().log(log).start().stop();
    assert!(records.0.len() > 1 && records.is_contiguous());
    assert_eq!(records.accounted(), 5);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_users_link_cannot_steer_the_log_into_roots_files() {
    let fleet = Fleet::new();
    let lab = &fleet.lab;
    let precious = lab.write("etc/precious", "kept\n");
    let [file, directory] = ["file", "directory"].map(|it| lab.directory().join(it));
    for (link, target) in [(&file, &*precious), (&directory, precious.parent().unwrap())] {
        symlink(target, link).unwrap();
        lchown(link, Some(1234), None).unwrap();
    }
    for log in [file, directory.join("precious")] {
        let outcome = Outcome::of(lab.enforcer().args(["run", "--log"]).arg(log).arg("true"));
        assert!(
            outcome.code == Some(125) && outcome.stderr.contains("symbolic link"),
            "{outcome:#?}"
        );
    }
    assert_eq!(fs::read_to_string(precious).unwrap(), "kept\n");
}
