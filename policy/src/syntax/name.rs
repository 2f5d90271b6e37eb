//! Names, labels and keywords. Each ends up in records, so each is short and printable.

use url::Host;

use crate::Problem;
use crate::problem::{one_of, quote};

pub(super) fn is_word(text: &str, punctuation: &[u8]) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || punctuation.contains(&byte))
}

pub(crate) fn profile_name(text: &str) -> Result<(), Problem> {
    if is_word(text, b"_.-") {
        return Ok(());
    }
    Err(Problem::new(
        format!("{} cannot name a profile", quote(text)),
        "use 1 to 63 ASCII letters, digits, `_`, `.` or `-`",
    ))
}

pub(crate) fn label(text: &str) -> Result<String, Problem> {
    if (1..=128).contains(&text.len()) && !text.contains(char::is_control) {
        return Ok(text.to_owned());
    }
    Err(Problem::new(
        format!("{} cannot be a label", quote(text)),
        "use 1 to 128 bytes, with no control characters",
    ))
}

/// A DNS name in lower case and punycode, with no trailing dot.
pub(crate) fn domain(text: &str) -> Result<String, Problem> {
    if let Ok(Host::Domain(name)) = Host::parse(text) {
        let name = name.strip_suffix('.').unwrap_or(&name);
        if name.len() <= 253 && name.split('.').all(|label| is_word(label, b"_-")) {
            return Ok(name.to_owned());
        }
    }
    Err(Problem::new(
        format!("{} is not a domain name", quote(text)),
        "write a name such as `corp.example`, which takes in every name below it",
    ))
}

/// One of a fixed set of words, in any case.
pub(crate) fn keyword<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, Problem> {
    let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    found.map(|(_, value)| *value).ok_or_else(|| {
        Problem::new(
            format!("unknown value {}", quote(text)),
            format!("write {}", one_of(choices.iter().map(|(word, _)| *word))),
        )
    })
}
