//! The daemon under restarts, reloads, damage and faults of its own process.

mod panics;
mod process_limits;
mod reloads;
mod repairs;
mod restarts;
mod stuck_output;
