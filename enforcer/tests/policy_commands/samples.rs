//! The examples, and what the policy reference shows, stay true.

use std::fs;

use crate::{REPOSITORY, enforcer};

const REFERENCE: &str = include_str!("../../../docs/policy.md");

fn blocks(language: &str) -> Vec<&'static str> {
    REFERENCE.split("```").filter_map(|block| block.strip_prefix(language)).collect()
}

/// The text of each example, and of each policy in the reference.
pub fn policies() -> Vec<String> {
    let examples = fs::read_dir(format!("{REPOSITORY}/examples")).unwrap();
    let examples: Vec<_> = examples
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "toml"))
        .map(|path| fs::read_to_string(path).unwrap())
        .collect();
    let documented = blocks("toml\n");
    assert!(!examples.is_empty() && !documented.is_empty());
    examples.into_iter().chain(documented.into_iter().map(str::to_owned)).collect()
}

#[test]
fn every_sample_policy_is_valid_without_warnings() {
    for sample in policies() {
        let output = enforcer("check /dev/stdin", &sample);
        assert_eq!((output.status, output.stderr.as_str()), (0, ""), "{sample}");
    }
}

#[test]
fn the_reference_shows_what_explain_prints() {
    for block in blocks("console\n$ enforcer explain ") {
        let (arguments, shown) = block.split_once('\n').unwrap();
        assert_eq!(enforcer(&format!("explain {arguments}"), "").stdout, shown);
    }
}

#[test]
fn the_reference_shows_what_check_prints() {
    let shown = blocks("console\n$ enforcer check examples/names.toml\n")[0];
    assert_eq!(enforcer("check examples/names.toml", "").stdout, shown);
}
