//! Runs `enforcer verify`.

use enforcer_tests::Lab;
use serde_json::Value;

/// The output of `verify --json`, whose exit status must agree with it.
#[track_caller]
pub fn verify(lab: &Lab, options: &[&str]) -> Value {
    let outcome = lab.call(&[&["verify", "--json"], options].concat());
    let report: Value = serde_json::from_str(&outcome.stdout)
        .unwrap_or_else(|error| panic!("parse the report: {error}\n{outcome:#?}"));
    assert_eq!(outcome.code, Some((report["passed"] != true).into()), "{outcome:#?}");
    report
}
