//! Any log gives a report that is safe to print and whose totals are exact. A suggestion from it is
//! a valid policy that opens nothing that the log does not name.
#![cfg_attr(fuzzing, no_main)]

mod entry;

use std::fmt::Display;
use std::io::Write;
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::LazyLock;

use clap::{Args, FromArgMatches};
use policy::{Classifier, Hosts, Policy, Ports, Target};
use serde::Serialize;
use serde_json::Value;

#[cfg(not(fuzzing))]
use self::entry::main;
use report::{Filter, Replay, Summary, Traffic};

const POLICY: &str = "version = 1\nprofiles.run.allow = [{ to = 'public', ports = 443 }]";

static EVERYTHING: LazyLock<Filter> = LazyLock::new(|| {
    let matches = Filter::augment_args(clap::Command::new("report")).get_matches_from(["report"]);
    Filter::from_arg_matches(&matches).expect("no option is required")
});

fn check(input: &[u8]) {
    let mut file = tempfile::tempfile().expect("a temporary file");
    file.write_all(input).expect("room for the log");
    let logs = [PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()))];

    let (mut summary, mut traffic) = (Summary::new(), Traffic::new());
    let (mut attempts, mut addresses, mut hosts) = (0_u64, Vec::new(), Vec::new());
    let classes = Classifier::new(&Policy::default());
    let read = report::read(&logs, &EVERYTHING, |line| {
        summary.add(line);
        traffic.add(line);
        if line.connection().is_some() {
            attempts = attempts.saturating_add(line.count());
            addresses
                .extend(line.endpoint().map(|(to, _)| (classes.judged_as(to.ip()), to.port())));
        } else if let Some(request) = line.request()
            && request.verdict == enforcer_common::Verdict::ALLOW
        {
            hosts.push((request.name.clone().unwrap_or_default(), request.port));
        }
    });
    let Ok(log) = read else {
        return;
    };
    assert!(log.records <= input.split(|&byte| byte == b'\n').count() as u64);
    match traffic.finish(&log) {
        Ok(suggestion) => {
            suggestion.warnings.iter().for_each(|warning| assert_printable(warning));
            assert_printable(&suggestion.text);
            assert_no_wider(&suggestion.text, &addresses, &hosts);
        }
        Err(error) => assert_printable(&format!("{error:#}")),
    }

    let totals = &printed(&summary.finish(log, 3))["totals"];
    assert_eq!(sum(totals, &["allow", "deny", "would_deny"]), attempts);

    let policy = policy::parse(POLICY.as_bytes()).expect("a valid policy").policy;
    let mut replay = Replay::new(&policy).expect("a policy that compiles");
    let log = report::read(&logs, &EVERYTHING, |line| replay.add(line)).expect("the same log");
    assert_eq!(sum(&printed(&replay.finish(log, 3)), &["replayed", "not_replayed"]), attempts);
}

fn sum(object: &Value, fields: &[&str]) -> u64 {
    let counts = fields.iter().map(|field| object[field].as_u64().expect("a count"));
    counts.fold(0, u64::saturating_add)
}

/// Checks both written forms of a result, and gives the JSON.
fn printed(result: &(impl Display + Serialize)) -> Value {
    assert_printable(&result.to_string());
    let json = serde_json::to_value(result).expect("a result that JSON can hold");
    assert_printable(&json.to_string());
    json
}

fn assert_printable(text: &str) {
    assert!(text.chars().all(|c| c == '\n' || linux::text::is_printable(c)), "{text:?}");
}

fn assert_no_wider(text: &str, addresses: &[(IpAddr, u16)], hosts: &[(String, Option<u16>)]) {
    for profile in policy::parse(text.as_bytes()).expect("a valid policy").policy.profiles {
        for endpoint in profile.brokers.iter().chain(&profile.resolvers) {
            assert!(addresses.contains(&(endpoint.ip(), endpoint.port())), "{text}");
        }
        for rule in &profile.allow {
            let (Target::Net(network), Ports::Only(ranges)) = (&rule.to, &rule.ports) else {
                panic!("a rule is open-ended:\n{text}");
            };
            assert_eq!(network.prefix_len(), network.max_prefix_len(), "{text}");
            let mut ports = ranges.iter().cloned().flatten();
            assert!(ports.all(|port| addresses.contains(&(network.addr(), port))), "{text}");
        }
        for site in &profile.allow_hosts {
            let name = match &site.hosts {
                Hosts::Name(name) => name.clone(),
                Hosts::Address(IpAddr::V4(address)) => address.to_string(),
                Hosts::Address(IpAddr::V6(address)) => format!("[{address}]"),
                Hosts::Public | Hosts::Below(_) | Hosts::Within(_) => {
                    panic!("a host rule is open-ended:\n{text}")
                }
            };
            assert!(hosts.contains(&(name, Some(site.port))), "{text}");
        }
    }
}
