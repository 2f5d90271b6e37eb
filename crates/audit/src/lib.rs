//! Turns the kernel's events into records, and delivers them.
//!
//! ```text
//! ring buffer -> fold repeats -> budget -> name -> a queue for each sink -> the sink's thread
//! ```
//!
//! A decision that is dropped anywhere on the way is counted, and ends up in a `lost` record.

mod budget;
mod clock;
mod deduplicator;
pub mod dns;
mod enricher;
mod lookups;
mod names;
mod pipeline;
mod queue;
mod requests;
pub mod sink;
mod sink_worker;

pub use self::requests::RequestLog;
pub use lookups::DnsTotals;
pub use pipeline::{Pipeline, TICK};
pub use sink_worker::Gauges;
