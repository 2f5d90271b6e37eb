//! What the other crates need of Linux, apart from eBPF.

pub mod cgroup;
pub mod cgroup_search;
pub mod descriptor;
pub mod diagnostics;
pub mod host;
pub mod instances;
pub mod log_file;
pub mod memory;
pub mod panics;
pub mod procfs;
mod resolvers;
pub mod seccomp;
pub mod sockets;
pub mod stderr;
pub mod text;
pub mod wakeup;
pub mod worker;

#[expect(deprecated, reason = "it stays for callers of the last release")]
pub use resolvers::resolvers;
pub use resolvers::{ResolverConfig, ResolverFiles};
