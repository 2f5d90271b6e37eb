//! Hides possible secrets in the lines that errors and warnings show.
//!
//! A password can be in any string, in a comment, or on a line that could not be parsed. So this
//! works on the file's bytes, and hides more where a line is malformed.

use std::ops::Range;

/// What a login follows.
const IN_A_STRING: &[&[u8]] = &[b"://"];
const OUTSIDE_STRINGS: &[&[u8]] = &[b"://", b"="];

/// The source with a star for each byte of a possible secret, so that every offset still holds.
pub(crate) fn with_stars(source: &[u8], spans: &[Range<usize>]) -> Vec<u8> {
    let mut starred = source.to_vec();
    for line in starred.split_mut(|byte| *byte == b'\n').filter(|line| line.contains(&b'@')) {
        let mut rest = line;
        while let Some(Range { start, end }) = first_string(rest) {
            hide_login(&mut rest[..start], OUTSIDE_STRINGS);
            // With no colon before it, an `@` follows only a user, as in `git@example.org`.
            if has_login(&rest[start..end]) {
                hide_login(&mut rest[start..end], IN_A_STRING);
            }
            rest = &mut rest[end..];
        }
        hide_login(rest, OUTSIDE_STRINGS);
    }
    let mut hidden_until = 0;
    for span in spans {
        hide(starred.get_mut(span.start.max(hidden_until)..span.end).unwrap_or_default());
        hidden_until = hidden_until.max(span.end);
    }
    starred
}

pub(crate) fn has_login(text: &[u8]) -> bool {
    text.iter().rposition(|byte| *byte == b'@').is_some_and(|at| text[..at].contains(&b':'))
}

/// The first string with its quotes, if it starts and ends where TOML lets a value do so.
fn first_string(text: &[u8]) -> Option<Range<usize>> {
    let start = text.iter().position(|byte| b"\"'".contains(byte))?;
    let (quote, mut is_escaped) = (text[start], false);
    let length = text[start + 1..].iter().position(|byte| {
        let is_end = *byte == quote && !is_escaped;
        is_escaped = quote == b'"' && *byte == b'\\' && !is_escaped;
        is_end
    })?;
    let end = start + length + 2;
    let starts_well =
        text[..start].trim_ascii_end().last().is_none_or(|byte| b"=[,".contains(byte));
    let ends_well =
        text[end..].trim_ascii_start().first().is_none_or(|byte| b",]}#".contains(byte));
    (starts_well && ends_well).then_some(start..end)
}

/// Hides what is before the last `@`, back to the first of `marks` that is there, or else all of it.
fn hide_login(text: &mut [u8], marks: &[&[u8]]) {
    let Some(end) = text.iter().rposition(|byte| *byte == b'@') else { return };
    let after = |mark: &&[u8]| {
        Some(text[..end].windows(mark.len()).position(|part| part == *mark)? + mark.len())
    };
    let start = marks.iter().find_map(after).unwrap_or(0);
    hide(&mut text[start..end]);
}

fn hide(bytes: &mut [u8]) {
    bytes.iter_mut().filter(|byte| !b"\"'\r\n".contains(byte)).for_each(|byte| *byte = b'*');
}
