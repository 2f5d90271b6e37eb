//! How long `report` and `redact` take as their input grows.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Stdio;
use std::{env, process};

use enforcer_tests::Lab;
use nix::sys::resource::{UsageWho, getrusage};

use crate::figures::{Summary, milliseconds, table};

const ANSWER: &str =
    "The build at 10.0.0.5 failed on commit 4a666fc, so I wrote to ann@example.com.\n";

/// Makes the line of this number.
type Line = fn(usize) -> String;

pub fn times() -> String {
    let (lab, file) =
        (Lab::new(), env::temp_dir().join(format!("enforcer-input-{}", process::id())));
    let mut rows = Vec::new();
    // The kernel keeps only the largest peak of all children, so the smaller inputs come first.
    let inputs: [(_, _, Line); 4] = [
        ("report", 100, record),
        ("report", 1000, record),
        ("redact", 1, |_| ANSWER.into()),
        ("redact", 16, |_| ANSWER.into()),
    ];
    for (command, megabytes, line) in inputs {
        fill(&file, megabytes * 1_000_000, line);
        let once = |_| {
            let mut enforcer = lab.enforcer();
            enforcer
                .arg(command)
                .stdin(File::open(&file).expect("the input"))
                .stdout(Stdio::null());
            milliseconds(|| assert!(enforcer.status().expect("start enforcer").success()))
        };
        let time = format!("{:.0}", Summary::of((0..3).map(once)));
        let peak = getrusage(UsageWho::RUSAGE_CHILDREN).expect("usage").max_rss() >> 10;
        let peak = if command == "report" { peak.to_string() } else { String::new() };
        rows.push(vec![format!("`{command}`, {megabytes} MB"), time, peak]);
    }
    fs::remove_file(file).expect("remove the input");
    table(&["input", "milliseconds", "peak resident MiB"], rows)
}

fn fill(file: &Path, bytes: usize, line: Line) {
    let (mut out, mut written) = (BufWriter::new(File::create(file).expect("create the input")), 0);
    for text in (1..).map(line) {
        written += text.len();
        if written > bytes {
            return out.flush().expect("write the input");
        }
        out.write_all(text.as_bytes()).expect("write the input");
    }
}

/// Each has a destination of its own, which is the worst case for the report's tables.
fn record(seq: usize) -> String {
    let (address, agent) = (std::net::Ipv4Addr::from_bits(10 << 24 | seq as u32), seq % 50);
    format!(
        r#"{{"time":"2026-07-01T12:00:00.000000Z","seq":{seq},"host":"h","type":"connection","verdict":"deny","reason":"prohibited_class","class":"private","protocol":"tcp","address":"{address}","port":80,"count":1,"profile":"agent","workload":"/agents.slice/{agent}.service","instance":"{agent:016}","pid":7,"comm":"curl"}}
"#
    )
}
