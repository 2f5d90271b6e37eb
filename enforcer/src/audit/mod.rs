//! Turns the kernel's events into records, and delivers them.
//!
//! ```text
//! ring buffer -> fold repeats -> budget -> name -> a queue for each sink -> the sink's thread
//! ```
//!
//! A decision that is dropped anywhere on the way is counted, and ends up in a `lost` record.

mod budget;
mod clock;
mod fold;
mod lookups;
mod names;
mod outlet;
mod pipeline;
mod queue;
pub mod record;
mod requests;
mod scribe;
mod search;
pub mod sink;

pub use self::requests::RequestLog;
pub use lookups::DnsTotals;
pub use names::Instances;
pub use outlet::Gauges;
pub use pipeline::{Pipeline, TICK};
pub use scribe::protocol;
