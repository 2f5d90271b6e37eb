//! What the kernel programs and user space share: map keys and values, events, and the verdict.
//!
//! Every struct here is `repr(C)` with no implicit padding, because its bytes cross the kernel
//! boundary. Changing one changes the pinned layout, so [`state::LAYOUT`] must change with it.

#![no_std]
#![forbid(unsafe_code)]

mod address;
mod codes;
pub mod event;
pub mod state;
pub mod table;
mod verdict;

pub use address::{Address, Destination, TCP, UDP};
pub use codes::{Class, Reason, Verdict};
pub use verdict::{Decision, Facts, Tables, judge};
