//! The places that records go. Each runs on a thread of its own, and may block or fail freely.

mod file;
mod path;
mod terminal;

use anyhow::Result;

pub use self::file::{LogFile, Rotation};
pub use self::terminal::Terminal;
use super::record::Record;
use crate::kernel::Account;

/// The numbers key the pinned accounts, so they never change.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Kind {
    File = 1,
    Stdout = 2,
    Terminal = 3,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::File => "file",
            Self::Stdout => "stdout",
            Self::Terminal => "terminal",
        }
    }
}

pub trait Sink: Send {
    fn kind(&self) -> Kind;

    /// Delivers records from the start of the slice, and says how many: at least one. After an
    /// error, the same records are offered again.
    fn write(&mut self, records: &[Record<'_>]) -> Result<usize>;

    /// What the destination already holds after the record `seq`: its last number, and the
    /// decisions since. A sink that can tell makes the count exact across a kill.
    fn written_after(&mut self, _seq: u64) -> Option<Account> {
        None
    }

    /// Called after the last record.
    fn close(&mut self) {}
}
