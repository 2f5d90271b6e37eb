//! The policy: its format, the address classes, the compiler and a reference evaluator.
//!
//! Text becomes a validated [`Policy`] through [`parse`], and a profile becomes the kernel's
//! [`Table`] through [`compile`]. A broker's configuration is defined and read by the same
//! means, through [`parse_broker_config`]. Every key of both is defined once, in `model/`.
//!
//! Nothing here does I/O: the caller brings the bytes, and the host's addresses.

#![forbid(unsafe_code)]

#[cfg(feature = "arbitrary")]
pub mod arbitrary;
mod cgroup;
mod class;
mod compile;
mod diagnostics;
mod hosts;
mod kubernetes;
mod masking;
mod model;
mod parse;
mod prefix;
mod problem;
pub mod reference;
mod schema;
mod site;
mod syntax;
mod table;
mod upstream;
mod url_path;

pub use cgroup::{CgroupPattern, Component};
pub use class::Classifier;
pub use compile::compile;
pub use diagnostics::Diagnostics;
pub use hosts::{
    HostJudge, HostPolicy, HostVerdict, Mismatch, Surroundings, confinement, matching_rules,
};
pub use kubernetes::{Cluster, Containers, PodIdentity, Service};
pub use model::{
    BrokerSettings, Dns, Files, HostRule, MAX_RULES, Mode, Network, PodSelector, Policy, Ports,
    Profile, Protocols, Record, Rule, Target, Workloads, broker, classify,
};
pub use parse::{
    MAX_BROKER_CONFIG_BYTES, MAX_POLICY_BYTES, Parsed, ParsedBrokerConfig, parse,
    parse_broker_config,
};
pub use problem::Problem;
pub use schema::{BrokerFile, PolicyFile};
pub use site::{Hosts, Site, Wire, address_host, host_address, host_name};
pub use syntax::{BrokerError, ServicePort, parse_broker, parse_resolver};
pub use table::{BlockEntry, GrantEntry, Table, rule_name};
pub use upstream::{Bypass, Upstream, proxy_authority};
pub use url_path::is_within;
