//! Confines the command's files, in two ways that back each other.
//!
//! It gets a root that holds only what it was given. That also closes what Landlock does not judge:
//! sockets, modes, times and, before Linux 6.2, truncation. Landlock in turn closes the ways that lead
//! past the mounts, such as reopening an inherited descriptor through `/proc`.

mod plan;
mod root;

pub(super) use plan::{MountKind, Plan};
pub(super) use root::{Mounted, enter};
