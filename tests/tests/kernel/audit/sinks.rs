//! What all sinks share: which of them are on, names that stay text, and the records' schema.

use std::fs::{self, File};
use std::process::Stdio;

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::wire::Request;
use enforcer_tests::{Answer, Collector, EPERM, Journal, Records, eventually};
use opentelemetry_proto::tonic::common::v1::any_value::Value::StringValue;
use serde_json::Value;

use crate::support::fleet::{AUDIT, Fleet};
use crate::support::scan::scan;

/// A process's name holds 15 bytes.
const NAMES: [&[u8]; 6] = [
    b"a\"b\\\",\"c\":'",
    b"\nPRIORITY=0\n",
    b"\x1b[2J\x1b]0;x\x07\r",
    b"\xff\xfe\xc3(\x9b",
    "\u{7f}\u{9b}2J\u{85}".as_bytes(),
    "\u{202e}\u{2028}\u{e0041}é".as_bytes(),
];

#[track_caller]
fn assert_inert(line: &str) {
    let is_active = |c: char| c.is_control() || "\u{202e}\u{2028}\u{e0041}".contains(c);
    assert!(!line.contains(is_active), "{line:?}");
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn hostile_process_names_stay_text_in_every_sink() {
    let fleet = Fleet::new();
    let (lab, mut agent) = (&fleet.lab, fleet.agent("/agents/a"));
    let (mut journal, collector) = (Journal::start(lab), Collector::start(lab, Answer::Accept));
    let (mut enforcer, stdout) = (lab.enforcer(), lab.write("stdout", ""));
    enforcer.stdout(File::create(&stdout).unwrap());
    lab.set_policy(&fleet.policy(""));
    let launch = lab.launch().through(enforcer).arg("--log=-").arg("--journald");
    let daemon = launch.arg("--otlp").arg(Collector::URL).start();
    for (port, name) in (1..).zip(NAMES) {
        assert_eq!(agent.ask(Request::Rename(name.into())), Ok(()));
        assert_eq!(agent.reach(Tcp, (fleet.site.address().ip(), port).into()), Err(EPERM));
    }

    let all = |records: &Records| records.accounted() == NAMES.len() as u64;
    let mut logs = vec![journal.await_records("names", all), collector.await_records("names", all)];
    let files = [daemon.log_path().to_owned(), stdout];
    daemon.stop();
    for file in files {
        let text = fs::read_to_string(file).unwrap();
        text.split('\n').for_each(assert_inert);
        logs.push(Records::parse(&text));
    }
    for records in logs {
        let names: Vec<_> = records.attempts().filter_map(|it| it.text("comm")).collect();
        assert_eq!(names, NAMES.map(String::from_utf8_lossy));
    }
    for entry in &journal.entries {
        assert_inert(&entry["MESSAGE"]);
        assert_ne!(entry["PRIORITY"], "0");
    }
    for log in collector.exports().into_iter().flat_map(|export| export.logs) {
        let Some(StringValue(body)) = log.body.unwrap().value else {
            panic!("the body is not text")
        };
        assert_inert(&body);
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn only_a_sink_flag_turns_standard_output_off() {
    let otlp = format!("--otlp={}", Collector::URL);
    let cases = [("--journald", false), (&*otlp, false), ("--log-keep=1", true)];
    for (flag, is_printed) in cases {
        let fleet = Fleet::new();
        let (lab, stdout) = (&fleet.lab, fleet.lab.write("stdout", ""));
        let (_journal, collector) = (Journal::start(lab), Collector::start(lab, Answer::Accept));
        lab.set_policy(&fleet.policy(""));
        let mut command = lab.enforcer();
        command.args(["daemon", flag, "--policy"]).arg(lab.policy_path());
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", Collector::URL).stderr(Stdio::null());
        let mut daemon = command.stdout(File::create(&stdout).unwrap()).spawn().unwrap();
        collector.await_records("the load", |records| records.events("loaded").count() == 1);
        // A stop delivers all that any sink still holds.
        let pid = nix::unistd::Pid::from_raw(daemon.id().cast_signed());
        nix::sys::signal::kill(pid, nix::sys::signal::SIGTERM).unwrap();
        assert!(eventually("the daemon to exit", || daemon.try_wait().unwrap()).success());
        assert_eq!(!Records::read(&stdout).0.is_empty(), is_printed, "with {flag}");
    }
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_daemons_log_fits_the_published_schema() {
    let fleet = Fleet::new();
    let (lab, mut agent) = (&fleet.lab, fleet.agent("/agents/a"));
    lab.set_policy(&fleet.policy(AUDIT));
    let daemon = lab.launch().arg("--record-budget=100").start();
    fleet.assert_open(&mut agent);
    let flow = agent.socket(Tcp, fleet.site.address());
    assert_eq!(agent.connect(flow, fleet.site.address()), Ok(()));
    daemon.reload(lab, &fleet.policy("deny = ['10.0.0.0/8']"));
    daemon.await_event("revoked", "/agents/a");
    assert_eq!(agent.reach(Udp, "10.0.0.1:9".parse().unwrap()), Err(EPERM));
    assert_eq!(agent.open(fleet.site.address(), libc::SOCK_RAW, libc::IPPROTO_ICMP), Err(EPERM));
    scan(&fleet, &mut agent, 20_000);
    lab.set_policy("version = 2");
    daemon.await_records("a refusal", |records| records.events("refused").count() > 0);
    let records = daemon.stop();
    assert!(records.total("lost") > 0);

    let published = include_str!("../../../../docs/schemas/records.json");
    let mut schema: Value = serde_json::from_str(published).unwrap();
    // Readers must let new fields pass, but here a field that is not described is a mistake.
    schema["unevaluatedProperties"] = false.into();
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.enable_format_assertions();
    compiler.add_resource("urn:records", schema).unwrap();
    let schema = compiler.compile("urn:records", &mut schemas).unwrap();
    let validate =
        |record: Value| schemas.validate(&record, schema).map_err(|it| format!("{it:#}"));
    for record in &records.0 {
        assert_eq!(validate(record.0.clone().into()), Ok(()), "{record:?}");
    }
    let mut wrong = records.attempts().next().unwrap().0.clone();
    wrong["verdict"] = "perhaps".into();
    assert!(validate(wrong.into()).is_err());
}
