//! The programs' debug output. It is in an object of its own, since even dead code slows loading.

use std::os::fd::AsFd;

use anyhow::Result;
use aya_log::EbpfLogger;
use tracing::info;

use super::{Store, sys};

pub fn is_on() -> bool {
    std::env::var_os("ENFORCER_DEBUG").is_some()
}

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
    if !is_on() {
        return Ok(None);
    }
    let program = sys::get(&store.programs_path().join(super::object::EGRESS.name))?;
    let [_, id, ..] = sys::info(program.as_fd())?;
    Ok(Some(EbpfLogger::init_from_id_with_logger(id, Stderr)?))
}
