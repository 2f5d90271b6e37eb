//! Shows that a workload is confined, by trying, and finds what could still get around that.
//!
//! The search for gaps only looks: it connects to nothing, and what it cannot see is a gap too.

mod access;
mod attempt;
mod gap;
mod process;
mod proof;
mod search;
mod sockets;

pub use gap::{Gap, GapKind};
pub use proof::{Proof, prove};
pub use search::gaps;
