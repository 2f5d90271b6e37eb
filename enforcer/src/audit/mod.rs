//! Turns the kernel's events into records, and delivers them.

mod clock;
pub mod log_file;
mod names;
mod record;
mod scribe;
mod terminal;

pub use record::{Body, Entry, Record};
pub use scribe::Scribe;
pub use terminal::Denials;
