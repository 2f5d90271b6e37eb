//! Shows that a workload is confined, by trying, and finds what could still get around that.
//!
//! The search for gaps only looks: it connects to nothing, and what it cannot see is a gap too.

mod attempt;
mod gap;
mod held;
mod process;
mod proof;
mod reach;
mod search;

pub use gap::{Gap, Kind};
pub use proof::{Proof, prove};
pub use search::gaps;
