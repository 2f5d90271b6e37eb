//! Follows the Kubernetes API: this node's pods, the Services, and the cluster's address ranges.
//!
//! The client only reads, and runs in a process with no privilege, from [`serve`]. The controller
//! holds a [`Watch`], which yields whole snapshots and keeps the last one while the API is away.

mod follow;
mod objects;
mod process;
mod snapshot;
mod state;
#[cfg(test)]
mod tests;
mod watch;

pub use self::objects::Pod;
pub use self::process::serve;
pub use self::snapshot::Snapshot;
pub use self::watch::{ROLE, Watch};
