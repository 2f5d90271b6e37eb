//! One mistake and its remedy. Input is echoed only through [`quote`], so it is safe to print.

/// What is wrong, and what to do about it.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
#[error("{message}\nhelp: {help}")]
pub struct Problem {
    pub message: String,
    pub help: String,
}

impl Problem {
    pub(crate) fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { message: message.into(), help: help.into() }
    }

    pub(crate) fn misplaced_service() -> Self {
        Self::new(
            "a Service cannot be named here",
            "a policy file takes one in `brokers`, `resolvers` and `allow`; elsewhere, write its address",
        )
    }
}

/// Puts input in backticks, shortened, with anything unprintable escaped.
pub(crate) fn quote(text: &str) -> String {
    const LONGEST: usize = 80;
    let mut quoted = String::from("`");
    let mut characters = text.chars();
    for character in characters.by_ref().take(LONGEST) {
        match character {
            '"' | '\'' | '\\' => quoted.push(character),
            _ => quoted.extend(character.escape_debug()),
        }
    }
    quoted + if characters.next().is_some() { "...`" } else { "`" }
}

/// Lists words as "`a`, `b` or `c`".
pub(crate) fn one_of<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let words: Vec<_> = words.into_iter().map(quote).collect();
    match words.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} or {last}", rest.join(", ")),
        _ => words.concat(),
    }
}
