//! Everything that touches eBPF. The pinned maps and links are the only state.
//!
//! A change goes one way: [`Store::observe`] reads the kernel, [`plan`] compares that with what is
//! wanted, and [`Writer::apply`] carries the steps out. Any step may be the last one: what it
//! leaves is enforced, and the next plan finishes the rest.

mod apply;
mod debug;
mod desired;
mod events;
mod links;
mod map;
mod maps;
mod notes;
mod object;
mod observe;
mod oracle;
mod plan;
mod state_dir;
mod store;
mod sys;
mod tables;

pub use desired::{Compiled, Desired, Selected};
pub use events::Events;
pub use notes::Revision;
pub use object::Size;
pub use oracle::Oracle;
pub use plan::plan;
pub use state_dir::{Lock, StateDir};
pub use store::{Store, Writer};
