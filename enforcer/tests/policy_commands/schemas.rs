//! The published JSON Schemas are current, and the policy's agrees with the parser.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use crate::{REPOSITORY, enforcer, samples};

fn printed(name: &str) -> Value {
    serde_json::from_str(&enforcer(&format!("schema {name}"), "").stdout).unwrap()
}

/// Whether a real validator accepts this policy.
fn validate(policy: &str) -> Result<(), String> {
    validate_as("policy", policy)
}

fn validate_as(subject: &str, file: &str) -> Result<(), String> {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.add_resource("urn:file", printed(subject)).unwrap();
    let schema = compiler.compile("urn:file", &mut schemas).unwrap();
    let file: Value = toml::from_str(file).unwrap();
    schemas.validate(&file, schema).map_err(|error| format!("{error:#}"))
}

fn in_profile(body: &str) -> String {
    format!("version = 1\n[profiles.p]\n{body}\n")
}

/// The words that the parser offers in place of a wrong one, after `lead` in its help.
fn offered(policy: &str, lead: &str) -> BTreeSet<String> {
    let complaint = enforcer("check /dev/stdin", policy).stderr;
    let help = complaint.lines().find_map(|line| line.split_once(lead));
    let (_, words) = help.unwrap_or_else(|| panic!("no `{lead}` in:\n{complaint}"));
    words.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}

#[test]
fn the_published_schemas_are_those_of_the_types() {
    for name in ["records", "policy", "broker"] {
        let file = format!("docs/schemas/{name}.json");
        let published = fs::read_to_string(format!("{REPOSITORY}/{file}")).unwrap_or_default();
        assert!(
            serde_json::from_str(&published).ok() == Some(printed(name)),
            "{file} is out of date\nhelp: run `cargo run -p enforcer -- schema {name} > {file}`"
        );
    }
}

#[test]
fn the_policy_schema_has_exactly_the_parsers_keys() {
    let schema = printed("policy");
    let tables = [
        ("", "version = 1\nzzzzzz = 1".to_owned()),
        ("/$defs/Dns", "version = 1\ndns.zzzzzz = 1".to_owned()),
        ("/$defs/Profile", in_profile("zzzzzz = 1")),
        ("/$defs/Files", in_profile("files.zzzzzz = 1")),
        ("/$defs/Rule", in_profile("allow = [{ to = 'public', zzzzzz = 1 }]")),
    ];
    for (place, policy) in tables {
        let described = schema.pointer(place).unwrap()["properties"].as_object().unwrap();
        let described: BTreeSet<_> = described.keys().cloned().collect();
        assert_eq!(described, offered(&policy, "here a key can be"), "at #{place}");
        assert!(validate(&policy).is_err(), "{policy}");
    }
}

#[test]
fn the_policy_schema_has_exactly_the_parsers_keywords() {
    let schema = printed("policy");
    let keywords = [
        ("Profile/properties/workloads", "workloads = 'z'"),
        ("Profile/properties/mode", "mode = 'z'"),
        ("Profile/properties/record", "record = 'z'"),
        ("Protocol", "allow = [{ to = 'public', protocols = ['z'] }]"),
    ];
    for (place, body) in keywords {
        let described = schema.pointer(&format!("/$defs/{place}/enum")).unwrap().clone();
        let described: BTreeSet<String> = serde_json::from_value(described).unwrap();
        assert_eq!(described, offered(&in_profile(body), "help: write"), "at {place}");
    }
}

#[test]
fn every_sample_policy_fits_the_schema() {
    for sample in samples::policies() {
        assert_eq!(validate(&sample), Ok(()), "{sample}");
    }
}

#[test]
fn the_schema_and_the_parser_agree_on_shapes() {
    let cases = [
        ("brokers = '127.0.0.1:3128'", true),
        ("allow = { to = 'public', ports = 443, protocols = 'udp', label = 'web' }", true),
        ("allow = [{ to = 'public', ports = [1, '8000-8100', 65535] }]", true),
        ("allow = [{ to = 'public', ports = [] }]", false),
        ("allow = [{ to = 'public', ports = [0] }]", false),
        ("allow = [{ to = 'public', ports = [65536] }]", false),
        ("allow = [{ ports = [443] }]", false),
        ("inbound = 'yes'", false),
        ("pods = [{ namespace = 'a', labels = { b = 'c' } }]", true),
        ("pods = [{ labels = {} }]", false),
        ("[profiles.'a b']", false),
    ];
    for (body, is_valid) in cases {
        let policy = in_profile(body);
        let parsed = enforcer("check /dev/stdin", &policy).status == 0;
        assert_eq!((parsed, validate(&policy).is_ok()), (is_valid, is_valid), "{body}");
    }
}

#[test]
fn the_brokers_schema_accepts_every_key_and_refuses_wrong_shapes() {
    let every_key = include_str!("../release/0.1.0/brokers/every-key.toml");
    for sample in [every_key, include_str!("../release/0.1.0/brokers/upstream.toml")] {
        assert_eq!(validate_as("broker", sample), Ok(()));
    }
    for body in ["", "tenants.a.zzzzzz = 1", "tenants.a.concurrency = 0", "tenants.a.allow = [{}]"]
    {
        let file = format!("version = 1\n{body}\n");
        assert!(validate_as("broker", &file).is_err(), "{body}");
        assert_eq!(enforcer("broker --check --config /dev/stdin", &file).status, 1, "{body}");
    }
}
