//! Everything that touches eBPF. The pinned maps and links are the only state.
//!
//! A change goes one way: [`Store::observe`] reads the kernel, [`plan`] compares that with what is
//! wanted, and [`Writer::apply`] carries the steps out. Any step may be the last one: what it
//! leaves is enforced, and the next plan finishes the rest.
//!
//! Reading takes no lock, and uses descriptors through which the kernel refuses writes.
//!
//! | to read | use |
//! | --- | --- |
//! | the names of profiles, cgroups and pods | [`Metadata`], from [`Store::metadata`] |
//! | the counts of decisions | [`CounterMaps`], from [`Store::counters`] |
//! | what an anchor enforces, and its verdict on a destination | [`PolicyMaps`], from [`Store::policy_maps`] |
//! | what the programs know of a socket | [`SocketStates`] |
//! | a snapshot for the planner | [`Observed`], from [`Store::observe`] |
//!
//! Each kind of write belongs to the type that holds its lock.
//!
//! | to write | use |
//! | --- | --- |
//! | links, tables, anchors and names | [`Writer`] |
//! | quarantines | [`QuarantineGuard`] |
//! | the cgroup of an attempt of `verify` | [`ProbeRegistration`] |
//! | what the audit has delivered | [`SinkCursors`] |
//! | one broker's grants | [`BrokerMaps`], which needs no lock |

mod ancestry;
mod brokers;
mod capacity;
mod carry_over;
mod clock;
mod counters;
mod debug;
mod desired;
mod diagnosis;
mod digest;
mod events;
mod garbage;
mod links;
mod lock;
mod map;
mod metadata;
mod object;
mod observe;
mod oracle;
mod pins;
mod plan;
mod policy_maps;
mod probe;
mod programs;
mod quarantine;
mod ring;
mod sink_cursors;
mod socket_states;
mod state_dir;
mod store;
mod sys;
mod tables;
mod writer;

pub use ancestry::{TaskEntry, TaskEvents, Tracer};
pub use brokers::BrokerMaps;
pub use carry_over::earlier_policy;
pub use counters::CounterMaps;
pub use debug::logger as debug_logger;
pub use desired::{Compiled, Desired, Selected};
pub use digest::name_digest;
pub use events::{Captures, Events};
pub use garbage::Garbage;
pub use lock::Lock;
pub use metadata::{Metadata, PolicyMetadata, ProfileMetadata, Revision};
pub use object::{ProgramSet, Size, debugging};
pub use observe::{Covered, Observed};
pub use oracle::Oracle;
pub use plan::{Plan, Step, is_public, plan};
pub use policy_maps::PolicyMaps;
pub use probe::ProbeRegistration;
pub use quarantine::{Intervention, QuarantineGuard};
pub use sink_cursors::{Dropped, SinkCursor, SinkCursors};
pub use socket_states::SocketStates;
pub use state_dir::StateDir;
pub use store::Store;
pub use writer::{Uncovered, Writer, detach_all, warn_if_not_stored};
