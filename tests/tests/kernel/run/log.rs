//! The command cannot change its log, and root never opens the log's name again.

use std::fs;
use std::os::unix::fs::chown;
use std::path::PathBuf;

use enforcer_tests::address::PUBLIC_V4;
use enforcer_tests::{Lab, Outcome, Records, succeed};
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
fn the_brokers_run_gets_the_log_by_descriptor_and_the_same_options() {
    let lab = Lab::new();
    let run = lab.run().profile("allow_hosts = ['site.example']\nrecord = 'denied'");
    let mut agent = run.arg("--record-budget=77").start();
    let pid = agent.process().id();
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    let words = |pid: &str| fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap();
    let sibling = children.split_whitespace().map(words).find(|it| it.contains("broker")).unwrap();
    let words: Vec<_> = sibling.split('\0').collect();

    let log = words[words.iter().position(|word| *word == "--log").unwrap() + 1];
    assert!(log.starts_with(&format!("/proc/{pid}/fd/")), "{log}");
    assert_eq!(fs::read_link(log).unwrap(), agent.log_path());
    assert!(words.contains(&"--record-budget=77") && words.contains(&"--record-only-denied"));
    agent.finish();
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
