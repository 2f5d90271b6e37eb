//! The policy: its format, the address classes, the compiler and a reference evaluator.
//!
//! Text becomes a validated [`Policy`] through [`parse`], and a profile becomes the kernel's
//! [`Table`] through [`compile`]. Nothing here does I/O: the caller brings the bytes, and the
//! host's addresses.

#![forbid(unsafe_code)]

#[cfg(feature = "arbitrary")]
pub mod arbitrary;
mod cgroup;
mod checks;
mod class;
mod compile;
mod diagnostics;
mod kubernetes;
mod model;
mod parse;
mod prefix;
mod problem;
pub mod reference;
mod rule;
mod schema;
mod site;
mod syntax;
mod table;

pub use cgroup::{CgroupPattern, Component};
pub use class::{Classifier, classify};
pub use compile::compile;
pub use diagnostics::Diagnostics;
pub use kubernetes::{Cluster, Containers, PodIdentity, PodSelector, Service, ServicePort};
pub use model::{Dns, Files, Mode, Policy, Profile, Record, Workloads};
pub use parse::{MAX_POLICY_BYTES, MAX_RULES, Parsed, parse};
pub use problem::Problem;
pub use rule::{Ports, Protocols, Rule, Target};
pub use schema::PolicyFile;
pub use site::{Hosts, Site, host_name};
pub use syntax::{BrokerError, parse_broker, parse_resolver};
pub use table::{BlockEntry, GrantEntry, Table, rule_name};
