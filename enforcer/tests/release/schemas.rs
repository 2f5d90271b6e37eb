//! Each field in the release's schemas is still there, with its type and its values.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{Call, listed, read};

fn today(name: &str) -> Value {
    serde_json::from_str(&Call::today(&format!("schema {name}")).stdout).unwrap()
}

fn released(name: &str) -> Value {
    serde_json::from_str(&read(format!("schemas/{name}.json"))).unwrap()
}

/// A schema as statements, such as `(dns).answers[].ttl has the type "integer"`. They stay the same
/// when a definition is renamed, inlined or given another alternative.
fn facts(schema: &Value) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    collect(schema, schema, "", &mut found);
    found
}

fn collect(schema: &Value, node: &Value, place: &str, found: &mut BTreeSet<String>) {
    let record_type = node["properties"]["type"]["const"].as_str();
    let place = &record_type.map_or(place.into(), |name| format!("{place}({name})"));
    let values = |key: &str| match &node[key] {
        Value::Null => &[][..],
        Value::Array(values) => values,
        value => std::slice::from_ref(value),
    };
    for (key, verb) in
        [("type", "has the type"), ("enum", "may be"), ("const", "may be"), ("required", "needs")]
    {
        found.extend(values(key).iter().map(|value| format!("{place} {verb} {value}")));
    }
    let definition = node["$ref"].as_str().map(|to| schema.pointer(&to[1..]).unwrap());
    for same in ["oneOf", "anyOf", "allOf"].into_iter().flat_map(values).chain(definition) {
        collect(schema, same, place, found);
    }
    let patterned = node["patternProperties"].as_object().into_iter().flat_map(|it| it.values());
    for member in values("items").iter().chain(values("additionalProperties")).chain(patterned) {
        collect(schema, member, &format!("{place}[]"), found);
    }
    for (name, field) in node["properties"].as_object().into_iter().flatten() {
        collect(schema, field, &format!("{place}.{name}"), found);
    }
}

#[test]
fn no_record_loses_a_field_a_type_or_a_value() {
    let (then, now) = (facts(&released("records")), facts(&today("records")));
    assert!(then.contains(r#"(dns).answers[].ttl has the type "integer""#), "{then:#?}");
    assert_eq!(Vec::from_iter(then.difference(&now)), [""; 0]);
}

#[test]
fn no_policy_key_loses_a_type_or_a_value() {
    let (mut then, now) = (facts(&released("policy")), facts(&today("policy")));
    assert!(then.contains(r#".profiles[].mode may be "audit""#), "{then:#?}");
    // A policy's key may become optional.
    then.retain(|fact| !fact.contains(" needs "));
    assert_eq!(Vec::from_iter(then.difference(&now)), [""; 0]);
}

#[test]
fn the_releases_records_fit_todays_schema() {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.add_resource("urn:records", today("records")).unwrap();
    let schema = compiler.compile("urn:records", &mut schemas).unwrap();
    for log in listed("logs", "jsonl") {
        for line in read(log).lines() {
            let record = serde_json::from_str(line).unwrap();
            schemas.validate(&record, schema).unwrap_or_else(|error| panic!("{line}: {error:#}"));
        }
    }
}
