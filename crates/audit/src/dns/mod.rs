//! Follows the DNS traffic of workloads, to name their connections and to show rebinding.
//!
//! ```text
//! packet -> stream (TCP) -> message -> exchange: a query and its answer -> history -> findings
//! ```
//!
//! Nothing here does I/O or reads a clock: packets bring their times, in nanoseconds since boot.
//! All input is hostile, and all state is bounded for each workload.

mod auditor;
mod exchanges;
mod history;
mod message;
mod name;
mod packet;
mod stream;
#[cfg(test)]
mod tests;
mod workload;

pub use auditor::Auditor;
pub use history::{Alarm, Naming, Rules};
pub use records::RebindingKind;
pub use workload::{Counts, Finding, Lookup};

const SECOND: u64 = 1_000_000_000;
