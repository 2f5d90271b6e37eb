//! Prints the programs' debug output, when `ENFORCER_DEBUG` is set.

use std::os::fd::AsFd;

use anyhow::Result;
use aya_log::EbpfLogger;
use tracing::info;

use crate::object::{EGRESS, debugging};
use crate::store::Store;
use crate::{programs, sys};

pub struct Stderr;

impl log::Log for Stderr {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        info!("kernel: {}", record.args());
    }

    fn flush(&self) {}
}

pub type Logger = EbpfLogger<Stderr>;

/// A reader of the output, if it is on.
pub fn logger(store: &Store) -> Result<Option<Logger>> {
    if !debugging() {
        return Ok(None);
    }
    let program = sys::get(&programs::path(store.dir()).join(EGRESS.name))?;
    let id = sys::program_id(program.as_fd())?;
    Ok(Some(EbpfLogger::init_from_id_with_logger(id, Stderr)?))
}
