//! Reads audit logs back: a summary, a suggested policy, a replay, or a line for each new record.
//!
//! Records stream through once, in any order of time, and whatever remembers them has a cap. Text
//! from a log is untrusted, and reaches the output only as a `Name` or through `printable`.

mod completeness;
mod continuity;
mod counters;
mod filter;
pub mod follow;
mod incidents;
mod input;
pub mod judge;
mod line;
mod replay;
mod sites;
mod suggest;
mod summary;
mod trend;
mod view;
mod words;

use std::path::PathBuf;

use anyhow::Result;

pub use self::completeness::Completeness;
use self::completeness::CompletenessCheck;
pub use self::filter::Filter;
use self::input::{Input, RawLine};
use self::line::Line;
pub use self::replay::Replay;
pub use self::suggest::Traffic;
pub use self::summary::Summary;

/// Gives `each` the records that pass the filter, and returns how complete the logs were.
pub fn read(
    logs: &[PathBuf],
    filter: &Filter,
    mut each: impl FnMut(&Line),
) -> Result<Completeness> {
    let mut check = CompletenessCheck::new(filter);
    for path in logs {
        let mut input = Input::open(path)?;
        while let Some(RawLine { text, position, ended }) = input.next()? {
            match Line::parse(&text) {
                Some(line) if check.admit(&line, position) => each(&line),
                Some(_) => {}
                None => check.unreadable(position, ended),
            }
        }
    }
    check.finish()
}
