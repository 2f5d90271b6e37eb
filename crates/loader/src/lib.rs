//! Everything that touches eBPF. The pinned maps and links are the only state.
//!
//! A change goes one way: [`Store::observe`] reads the kernel, [`plan`] compares that with what is
//! wanted, and [`Writer::apply`] carries the steps out. Any step may be the last one: what it
//! leaves is enforced, and the next plan finishes the rest.

mod apply;
mod capacity;
mod carry_over;
mod debug;
mod desired;
mod detach;
mod diagnosis;
mod events;
mod inspect;
mod lanes;
mod ledger;
mod links;
mod map;
mod maps;
mod notes;
mod object;
mod observe;
mod oracle;
mod plan;
mod quarantine;
mod ring;
mod state_dir;
mod store;
mod sweep;
mod sys;
mod tables;
mod tallies;

pub use apply::{Uncovered, keep_books};
pub use debug::{is_on as debugging, logger as debug_logger};
pub use desired::{Compiled, Desired, Selected};
pub use events::{Captures, Events};
pub use inspect::SocketStates;
pub use ledger::{Dropped, SinkCursor, SinkCursors};
pub use notes::{PolicyMetadata, Revision};
pub use object::Size;
pub use observe::{Covered, Observed};
pub use oracle::Oracle;
pub use plan::{Plan, Step, is_public, plan};
pub use state_dir::{Lock, StateDir};
pub use store::{Store, Writer};
pub use sweep::Garbage;
