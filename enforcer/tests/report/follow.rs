//! `--follow` shows each new record once, whatever happens to the file.

use std::io::{BufRead, BufReader, Write};
use std::process::Child;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use super::*;

/// Only so that a failure ends.
const PATIENCE: Duration = Duration::from_secs(120);

/// The running command, and the lines of both its outputs.
struct Follower(Child, Receiver<String>);

impl Follower {
    fn start(desk: &Desk, options: &str) -> Self {
        let (reader, writer) = std::io::pipe().unwrap();
        let mut command = desk.command(&format!("report {options} log"));
        let child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(reader).lines().map_while(Result::ok).try_for_each(|it| sender.send(it))
        });
        let follower = Self(child, lines);
        follower.says_next("following log");
        follower
    }

    #[track_caller]
    fn says_next(&self, words: &str) {
        assert_says(&self.1.recv_timeout(PATIENCE).unwrap(), words);
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn record(seq: u64) -> String {
    let denial = attempt(&format!("deny prohibited_class private tcp 10.0.0.5:{seq}"));
    log([with(denial, json!({ "seq": seq }))])
}

#[test]
fn it_survives_torn_lines_rotation_and_truncation() {
    let desk = Desk::with(record(1) + &record(2)[..30]);
    let [path, rotated] = ["log", "log.1"].map(|name| desk.0.path().join(name));
    let mut file = File::options().append(true).open(&path).unwrap();
    let follower = Follower::start(&desk, "--follow");

    file.write_all(&record(2).as_bytes()[30..]).unwrap();
    follower.says_next("deny tcp 10.0.0.5:2: prohibited_class, private by curl[7] in /agents");

    // A daemon that starts again takes its torn line back.
    let whole = file.metadata().unwrap().len() + record(3).len() as u64;
    file.write_all((record(3) + "{\"time").as_bytes()).unwrap();
    follower.says_next("10.0.0.5:3:");
    file.set_len(whole).unwrap();

    fs::rename(&path, rotated).unwrap();
    file.write_all(record(4).as_bytes()).unwrap();
    fs::write(&path, record(5)).unwrap();
    follower.says_next("10.0.0.5:4:");
    follower.says_next("10.0.0.5:5:");

    fs::write(&path, record(6) + &record(9)).unwrap();
    follower.says_next("10.0.0.5:6:");
    follower.says_next("2 records missing before seq 9");
    follower.says_next("10.0.0.5:9:");
}

#[test]
fn with_since_it_starts_in_the_past() {
    let old = record(1).replace("2026-07", "2026-05");
    let desk = Desk::with(old + &record(2));
    Follower::start(&desk, "--follow --json --since 2026-06-01").says_next(r#""seq":2"#);
}
