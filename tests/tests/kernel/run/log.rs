//! The command cannot change its log, and root never opens the log's name again.

use std::fs;
use std::os::unix::fs::chown;
use std::path::PathBuf;

use enforcer_tests::Protocol::Tcp;
use enforcer_tests::address::{PRIVATE_V4, PUBLIC_V4};
use enforcer_tests::wire::Request;
use enforcer_tests::worker::Process;
use enforcer_tests::{EPERM, Lab, Outcome, Records, succeed};
use nix::mount::{MsFlags, mount};

use crate::support::run::{Dialogue, NOBODY, after_python, python};
use crate::support::stuck::{fifo, open_fifo, read_until};

/// The account's own folder, in `home/work`. It is a mount, so that the mirror of `/run` shares it.
fn work(lab: &Lab) -> PathBuf {
    let home = lab.directory().join("home");
    fs::create_dir(&home).unwrap();
    mount(Some("tmpfs"), &home, Some("tmpfs"), MsFlags::empty(), Some("mode=755")).unwrap();
    fs::create_dir_all(home.join("work/logs")).unwrap();
    succeed(lab.command("chown").args(["-R", "65534:65534"]).arg(&home));
    home.join("work")
}

fn denied() -> String {
    format!("socket.socket().connect_ex(('{PUBLIC_V4}', 80))")
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_command_cannot_remove_replace_or_change_its_log() {
    let lab = Lab::new();
    let work = work(&lab);
    let attempts = [
        ("open, 'logs/other', 'w'", "ok"),
        ("os.rename, 'logs/other', 'logs/run.jsonl'", "EBUSY"),
        ("os.rename, 'logs/run.jsonl', 'logs/moved'", "EBUSY"),
        ("os.unlink, 'logs/run.jsonl'", "EBUSY"),
        ("os.rename, 'logs', 'moved'", "EBUSY"),
        ("os.rename, '../work', '../moved'", "EBUSY"),
        ("os.chmod, 'logs/run.jsonl', 0o666", "EROFS"),
        ("open, 'logs/run.jsonl', 'a'", "EROFS"),
        ("os.truncate, 'logs/run.jsonl', 0", "EROFS"),
        ("os.link, 'logs/run.jsonl', 'logs/second'", "EXDEV"),
        // All else is as it was: the log can be read, and a move past its folders is no copy.
        ("open, 'logs/run.jsonl'", "ok"),
        ("os.rename, 'logs/other', '../other'", "ok"),
        ("open, '/proc/self/status'", "ok"),
    ];
    let script = attempts.map(|(call, _)| format!("attempt({call})\n")).concat() + &denied();
    let expected = attempts.map(|(_, result)| format!("{result}\n")).concat();
    let log = work.join("logs/run.jsonl");
    for options in [&["--quiet"][..], &["--quiet", "--write", ".."]] {
        // The hardest case: the caller made the file, and the command runs as the caller.
        fs::write(&log, "").unwrap();
        chown(&log, Some(NOBODY), None).unwrap();
        let run = options.iter().fold(lab.run().log("logs/run.jsonl"), |run, it| run.arg(it));
        let outcome =
            Outcome::of(python(&run, &script).current_dir(&work).env("SUDO_UID", "65534"));
        assert_eq!((&*outcome.stdout, &*outcome.stderr), (&*expected, ""), "{options:?}");
        assert_eq!(Records::read(&log).decisions(), ["deny not_allowed public"]);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_command_cannot_use_the_pipe_that_its_log_goes_to() {
    let lab = Lab::new();
    work(&lab);
    let log = fifo(&lab, "home/work/log");
    chown(&log, Some(NOBODY), None).unwrap();
    let mut reader = open_fifo(&log);
    let script = format!(
        "attempt(os.write, 9, b'forged'); open('{}', 'w').write('forged'); {}",
        log.display(),
        denied()
    );
    let caller = format!("os.dup2(os.open('{}', os.O_WRONLY), 9)", log.display());
    let mut run = after_python(&lab, &caller, &python(&lab.run().log("/dev/fd/9"), &script));
    assert_eq!(Outcome::of(&mut run).succeeded(), "EBADF\n");
    let records = Records::parse(&read_until(&mut reader, "}\n"));
    assert_eq!(records.decisions(), ["deny not_allowed public"]);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_log_that_is_replaced_from_outside_is_reported_and_its_name_is_not_opened_again() {
    let lab = Lab::new();
    let [log, moved] = ["run.jsonl", "moved.jsonl"].map(|name| lab.directory().join(name));
    let (precious, stderr) = (lab.write("precious", "kept\n"), lab.write("stderr", ""));
    let mut run = python(&lab.run().log(&log), &format!("print(); input(); {}", denied()));
    let mut run = Dialogue::start(run.stderr(fs::File::create(&stderr).unwrap()));
    run.hear();
    fs::rename(&log, &moved).unwrap();
    fs::hard_link(&precious, &log).unwrap();
    run.ask("");

    assert!(run.status().success());
    assert_eq!(fs::read_to_string(precious).unwrap(), "kept\n");
    assert_eq!(Records::read(&moved).decisions(), ["deny not_allowed public"]);
    let said = fs::read_to_string(stderr).unwrap();
    assert!(said.contains(&format!("its records are in {}\n", moved.display())), "{said}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_brokers_cgroup_shares_the_log_and_its_options_and_the_broker_never_has_the_file() {
    let lab = Lab::new();
    let [open, closed] = [443, 444].map(|port| lab.remote_at((PUBLIC_V4, port).into()));
    let run = lab.run().profile("allow_hosts = ['site.example']\nrecord = 'denied'");
    let mut agent = run.arg("--record-budget=77").start();
    let broker = Process(agent.process().id()).worker("broker");
    for descriptor in fs::read_dir(format!("/proc/{}/fd", broker.0)).unwrap() {
        assert_ne!(fs::read_link(descriptor.unwrap().path()).unwrap(), agent.log_path());
    }
    let cgroup = lab.run_cgroups().into_iter().find(|cgroup| cgroup != agent.cgroup()).unwrap();
    let mut beside = lab.probe_in(&cgroup);
    assert_eq!(beside.reach(Tcp, open.address()), Ok(()));
    assert_eq!(beside.reach(Tcp, closed.address()), Err(EPERM));
    let to = (PRIVATE_V4, 1).into();
    assert_eq!(beside.ask(Request::Scan { to, times: 5_000 }), Ok(5_000));
    beside.finish();

    let records = agent.finish();
    assert_eq!(records.about(Tcp, open.address()), [] as [&str; 0]);
    assert_eq!(records.about(Tcp, closed.address()), ["deny not_allowed public"]);
    assert!(records.of_type("lost").any(|lost| lost.text("reason") == Some("budget")));
    assert!(records.accounted() == 5_001 && records.is_contiguous());
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn the_records_of_a_log_that_is_removed_from_outside_are_saved() {
    let lab = Lab::new();
    let (run, stderr) = (lab.run(), lab.write("stderr", ""));
    let mut command = python(&run, &format!("{0}; print(); input(); {0}", denied()));
    command.env("TMPDIR", lab.directory()).stderr(fs::File::create(&stderr).unwrap());
    let mut command = Dialogue::start(&mut command);
    command.hear();
    fs::remove_file(run.log_path()).unwrap();
    command.ask("");

    assert!(command.status().success() && !run.log_path().exists());
    let said = fs::read_to_string(stderr).unwrap();
    let saved = said.split_once("its records are in ").unwrap().1.lines().next().unwrap();
    assert_eq!(Records::read(saved.as_ref()).accounted(), 2);
}
