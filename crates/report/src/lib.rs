//! Reads audit logs back: a summary, a suggested policy, a replay, or a line for each new record.
//!
//! Records stream through once, in any order of time, and whatever remembers them has a cap. Text
//! from a log is untrusted, and reaches the output only as a [`words::Name`] or through `printable`.

mod continuity;
mod filter;
pub mod follow;
mod incidents;
mod input;
mod line;
mod replay;
mod soundness;
mod suggest;
mod summary;
mod tally;
mod trend;
mod view;
mod words;

use std::path::PathBuf;

use anyhow::Result;

pub use self::filter::Filter;
use self::input::{Input, Piece};
use self::line::Line;
pub use self::replay::Replay;
use self::soundness::Inspector;
pub use self::soundness::Soundness;
pub use self::suggest::Traffic;
pub use self::summary::Summary;

/// Gives `each` the records that pass the filter, and returns how complete the logs were.
pub fn read(logs: &[PathBuf], filter: &Filter, mut each: impl FnMut(&Line)) -> Result<Soundness> {
    let mut inspector = Inspector::new(filter);
    for path in logs {
        let mut input = Input::open(path)?;
        while let Some(Piece { text, place, ended }) = input.next()? {
            match Line::parse(&text) {
                Some(line) if inspector.admit(&line, place) => each(&line),
                Some(_) => {}
                None => inspector.unreadable(place, ended),
            }
        }
    }
    inspector.finish()
}
