//! Rewrites the strings and numbers of JSON, and leaves every other byte as it was.
//!
//! Rules see a string decoded, so no escape hides a secret and no replacement breaks one.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::de::IgnoredAny;
use serde_json::{Deserializer, Value};

/// In valid JSON: a string with the colon that makes it a key, a number, or a brace.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"("(?:[^"\\]|\\.)*")(\s*:)?|-?[0-9][0-9.eE+-]*|[{}]"#).expect("a pattern")
});
/// Only so much of a key's end goes with each of its values, which keeps the time linear.
const KEY_BYTES: usize = 128;

/// One value, or several in a row as in JSON Lines. Bare numbers alone count as text.
pub fn is_json(text: &str) -> bool {
    let text = text.trim_start_matches('\u{feff}').trim_start();
    text.starts_with(['{', '[', '"'])
        && Deserializer::from_str(text).into_iter::<IgnoredAny>().all(|value| value.is_ok())
}

/// `change` gets the key, which is empty where there is none, and the value as text. A number that
/// it changes becomes a string, and a key gets a number, since two could become the same.
pub fn rewrite(text: &str, mut change: impl FnMut(&str, &str) -> String) -> String {
    let (mut key, mut changed_keys) = (String::new(), 0);
    let token = |groups: &Captures| {
        let (whole, colon) = (&groups[0], groups.get(2).map(|group| group.as_str()));
        if colon.is_some() || whole == "{" || whole == "}" {
            key.clear();
        }
        let value = match groups.get(1).map(|group| group.as_str()) {
            // Half a surrogate pair is valid JSON, and cannot be decoded. Its rules still apply.
            Some(quoted) => serde_json::from_str(quoted)
                .unwrap_or_else(|_| quoted[1..quoted.len() - 1].to_owned()),
            None if whole.len() == 1 => return whole.to_owned(),
            None => whole.to_owned(),
        };
        let changed = change(&key, &value);
        if colon.is_some() {
            key += &value[value.ceil_char_boundary(value.len().saturating_sub(KEY_BYTES))..];
        }
        match colon {
            _ if changed == value => whole.to_owned(),
            None => Value::from(changed).to_string(),
            Some(colon) => {
                changed_keys += 1;
                format!("{}{colon}", Value::from(format!("{changed}#{changed_keys}")))
            }
        }
    };
    TOKEN.replace_all(text, token).into_owned()
}
