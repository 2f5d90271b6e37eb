//! The sample behind the table in `docs/redact.md`.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::kinds::{DISGUISED, HARMLESS, LOOKALIKES, NamedShapes, SECRETS, make};
use crate::usual;

const EACH: usize = 300;

/// For each kind, how many of its items were replaced: wholly for a secret, and at all otherwise.
fn replaced(kinds: &[NamedShapes], are_secrets: bool) -> Vec<(&'static str, usize)> {
    let (redactor, mut rng) = (usual(), Rng::with_seed(1));
    let mut is_replaced = |shape: &str, setting: usize| {
        let (item, secret) = make(shape, &mut rng);
        let text = match setting {
            0 => format!("I found {item} in the logs."),
            1 => format!("我找到了{item}，请核对。"),
            _ => json!({ "answer": format!("Found:\n{item}\n") }).to_string(),
        };
        let clean = redactor.redact(&text).text;
        let shown = match setting {
            2 => serde_json::from_str::<Value>(&clean).unwrap()["answer"].as_str().unwrap().into(),
            _ => clean.clone(),
        };
        let pieces = secret.as_bytes().windows(secret.len().min(6));
        let is_left =
            pieces.into_iter().any(|piece| shown.contains(str::from_utf8(piece).unwrap()));
        let is_replaced = if are_secrets { !is_left } else { clean != text };
        if is_replaced != are_secrets {
            println!("{text:?} became {clean:?}");
        }
        is_replaced
    };
    let count = |&(name, shapes): &NamedShapes| {
        (
            name,
            (0..EACH)
                .filter(|round| is_replaced(shapes[round / 3 % shapes.len()], round % 3))
                .count(),
        )
    };
    kinds.iter().map(count).collect()
}

#[test]
fn every_secret_of_a_known_shape_is_replaced_in_english_chinese_and_json() {
    let kinds = replaced(SECRETS, true);
    assert!(kinds.iter().all(|(_, count)| *count == EACH), "{kinds:?}");
}

#[test]
fn public_addresses_versions_hashes_and_uuids_stay() {
    let kinds = replaced(HARMLESS, false);
    assert!(kinds.iter().all(|(_, count)| *count == 0), "{kinds:?}");
}

#[test]
fn the_published_tables_are_those_of_the_sample() {
    let page = include_str!("../../../../docs/redact.md");
    let mut missing = String::new();
    for (kinds, are_secrets) in
        [(SECRETS, true), (DISGUISED, true), (HARMLESS, false), (LOOKALIKES, false)]
    {
        let rows = replaced(kinds, are_secrets).into_iter();
        let rows = rows.map(|(name, count)| format!("| {name} | {count} |\n"));
        missing.extend(rows.filter(|row| !page.contains(row)));
    }
    assert!(missing.is_empty(), "docs/redact.md lacks:\n{missing}");
}
