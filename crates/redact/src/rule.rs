//! One pattern, and a search for it in linear time.

use std::ops::Range;

use anyhow::{Result, ensure};
use regex::{Match, Regex};

/// How far past its shortest match a pattern may look for a longer one. With no such limit, one like
/// `a(.*z)?` would read to the end of the text for every `a`.
const LOOKAHEAD: usize = 4096;

pub struct Rule {
    pub name: String,
    pattern: Regex,
    /// The groups whose names start with `secret`, or else 0. A match that has none is passed over.
    groups: Vec<usize>,
    confirm: fn(&str) -> bool,
}

impl Rule {
    pub fn new(name: &str, pattern: &str, confirm: fn(&str) -> bool) -> Result<Self> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        ensure!(
            (1..=64).contains(&name.len()) && name.bytes().all(is_plain),
            "its name must be up to 64 letters, digits, `_` or `-`"
        );
        let pattern = Regex::new(pattern)?;
        ensure!(!pattern.is_match(""), "its pattern matches empty text");
        let names = pattern.capture_names().enumerate();
        let secret = names.filter(|(_, name)| name.is_some_and(|name| name.starts_with("secret")));
        let mut groups: Vec<_> = secret.map(|(index, _)| index).collect();
        if groups.is_empty() {
            groups.push(0);
        }
        Ok(Self { name: name.to_owned(), pattern, groups, confirm })
    }

    pub fn find(&self, text: &str) -> Vec<Range<usize>> {
        let (mut spans, mut from) = (Vec::new(), 0);
        while from < text.len()
            && let Some((end, secret)) = self.next(text, from)
        {
            spans.extend(
                secret.filter(|found| (self.confirm)(found.as_str())).map(|found| found.range()),
            );
            from = text.ceil_char_boundary(end.max(from + 1));
        }
        spans
    }

    /// The end of the next match, and its secret.
    fn next<'t>(&self, text: &'t str, from: usize) -> Option<(usize, Option<Match<'t>>)> {
        let (shortest, mut reach) = (self.pattern.shortest_match_at(text, from)?, LOOKAHEAD);
        loop {
            let limit = text.ceil_char_boundary(shortest + reach);
            let groups = self.pattern.captures_at(&text[..limit], from)?;
            let end = groups.get_match().end();
            // One that comes near the limit may go on past it.
            if limit == text.len() || end < shortest + reach / 2 {
                return Some((end, self.groups.iter().find_map(|&index| groups.get(index))));
            }
            reach *= 2;
        }
    }
}
