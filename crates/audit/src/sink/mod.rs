//! The places that records go. Each runs on a thread of its own, and may block or fail freely.

mod fields;
mod file;
mod hints;
mod journald;
mod log_access;
mod otlp;
mod terminal;

use std::sync::Arc;

use anyhow::{Context, Result};

pub use self::file::LogFile;
use self::journald::Journald;
use self::log_access::RemoteLog;
pub use self::log_access::{LogAccess, OpenLog, Rotation};
pub use self::otlp::{Endpoint, Otlp};
pub use self::terminal::Terminal;
use crate::protocol::{Controller, LogShape, Progress, SinkSetup};
use records::Record;

/// The numbers key the pinned cursors, so they never change.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum SinkKind {
    File = 1,
    Stdout = 2,
    Terminal = 3,
    Journald = 4,
    Otlp = 5,
}

impl SinkKind {
    pub(crate) fn of_log(shape: LogShape) -> Self {
        if shape.is_own_file { Self::File } else { Self::Stdout }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::File => "file",
            Self::Stdout => "stdout",
            Self::Terminal => "terminal",
            Self::Journald => "journald",
            Self::Otlp => "otlp",
        }
    }
}

/// The destination has dealt with the first `offered` records, and will never take `rejected` of
/// them. It need not say which.
#[derive(Debug, thiserror::Error)]
#[error("{rejected} of {offered} records were refused: {cause}")]
pub struct Refused {
    pub offered: usize,
    pub rejected: usize,
    cause: String,
}

impl Refused {
    fn all(offered: usize, cause: String) -> Self {
        Self { offered, rejected: offered, cause }
    }
}

pub trait Sink: Send {
    fn kind(&self) -> SinkKind;

    /// Delivers records from the start of the slice, and says how many: at least one. After an
    /// error other than [`Refused`], the same records are offered again.
    fn write(&mut self, records: &[Record<'_>]) -> Result<usize>;

    /// What the destination already holds after the record `seq`: its last number, and the
    /// decisions and messages since. A sink that can tell makes the count exact across a kill.
    fn written_after(&mut self, _seq: u64) -> Option<Progress> {
        None
    }

    /// Called after the last record.
    fn close(&mut self) {}
}

/// Makes a sink. This is done before the process is confined, so a sink may read files here.
pub(crate) fn open(setup: SinkSetup, controller: &Arc<Controller>) -> Result<Box<dyn Sink>> {
    let controller = Arc::clone(controller);
    Ok(match setup {
        SinkSetup::Log(shape) => Box::new(LogFile::new(RemoteLog::open(controller, shape)?)),
        SinkSetup::Terminal => Box::new(Terminal::default()),
        SinkSetup::Journald => Box::new(Journald(controller)),
        SinkSetup::Otlp(flag) => {
            let endpoint = Endpoint::find(flag.as_deref(), |name| std::env::var(name).ok())?;
            Box::new(Otlp::new(endpoint.context("no OTLP receiver is named")?, controller)?)
        }
    })
}
