//! Brings the kernel in line with a policy, for `apply`, the daemon and `run`.

pub mod discovery;
pub mod enforce;
pub mod policy_file;
pub mod revoke;
pub mod workloads;
