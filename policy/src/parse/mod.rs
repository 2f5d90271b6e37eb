//! From a file's bytes to a valid [`Policy`], or to all of its mistakes.
//!
//! Reading goes on past a mistake in order to find the rest, but no policy comes out with one.

mod files;
mod large;
mod outline;
mod pods;
mod profile;
mod reader;
mod selection;
mod tally;
mod top;

use std::ops::Range;

use sha2::{Digest, Sha256};
use toml::de::DeTable;

use self::reader::Reader;
use crate::diagnostics::Finding;
use crate::{Diagnostics, Policy, Problem};

/// The size of the largest policy file.
pub const MAX_POLICY_BYTES: usize = 16 << 20;
/// The most `allow` and `deny` entries, over all of a policy's profiles.
pub const MAX_RULES: usize = 200_000;
/// The most profiles, cgroup patterns, internal networks or NAT64 prefixes. Work on these
/// multiplies: each profile's table holds every network, and patterns are compared in pairs.
const MAX_ITEMS: usize = 4096;
/// Past this size a file is read in pieces, and only one syntax error is sought: there could be
/// one for each byte.
const MAX_SMALL_BYTES: usize = 256 << 10;

const TOML: &str = "a policy is TOML: `key = value`, with text and addresses in \"quotes\" and lists in [brackets]";

#[derive(Clone, Debug)]
pub struct Parsed {
    pub policy: Policy,
    pub warnings: Diagnostics,
}

/// Reads and validates a policy.
pub fn parse(bytes: &[u8]) -> Result<Parsed, Diagnostics> {
    if bytes.len() > MAX_POLICY_BYTES {
        let message = format!("the policy is larger than {} MiB", MAX_POLICY_BYTES >> 20);
        return Err(only(None, Problem::new(message, "merge neighbouring addresses into CIDRs")));
    }
    let text = str::from_utf8(bytes).map_err(|error| {
        let at = error.valid_up_to();
        only(Some(at..at), Problem::new("the policy is not UTF-8 text", "save it as UTF-8"))
    })?;

    let mut reader = Reader::default();
    let mut policy = if text.len() > MAX_SMALL_BYTES {
        large::read(&mut reader, text)?
    } else {
        let document = DeTable::parse(text).map_err(|_| malformed(text))?;
        top::read(&mut reader, document.get_ref())
    };
    if !reader.errors.is_empty() {
        return Err(reader.errors);
    }
    policy.hash = Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect();
    Ok(Parsed { policy, warnings: reader.warnings })
}

fn only(span: Option<Range<usize>>, problem: Problem) -> Diagnostics {
    let mut errors = Diagnostics::default();
    errors.push(span, Finding::Error(problem));
    errors
}

/// The mistakes in text that is not TOML: a syntax error for each broken line, and whatever is
/// wrong in the other lines.
fn malformed(text: &str) -> Diagnostics {
    let (document, mut errors) = DeTable::parse_recoverable(text);
    errors.sort_by_key(|error| error.span().map(|span| span.start));
    let mut reader = Reader::default();
    for error in &errors {
        let Some(span) = error.span() else {
            reader.errors.push(None, Finding::Error(syntax_problem(error)));
            continue;
        };
        if !reader.is_broken(span.start) {
            let (before, after) = text.split_at(text.floor_char_boundary(span.start));
            let start = before.rfind('\n').map_or(0, |index| index + 1);
            let end = before.len() + after.find('\n').unwrap_or(after.len());
            reader.error(span, syntax_problem(error));
            reader.broken_lines.push(start..=end);
        }
    }
    top::read(&mut reader, document.get_ref());
    reader.errors
}

fn syntax_problem(error: &toml::de::Error) -> Problem {
    let help = if error.message().contains("duplicate key") {
        "give each key and each profile once, and merge the two"
    } else {
        TOML
    };
    Problem::new(error.message(), help)
}
