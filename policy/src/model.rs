//! A policy as plain data.
//!
//! What [`crate::parse`] returns is valid. A profile that was built or changed in code is valid
//! once [`Policy::validate_profile`] accepts it. A network may have bits set past its prefix
//! length, as it was written; they are never matched.

use std::net::SocketAddr;
use std::path::PathBuf;

use ipnet::{IpNet, Ipv6Net};

use crate::problem::{one_of, quote};
use crate::{CgroupPattern, PodSelector, Problem, Rule, ServicePort, Site};

#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Policy {
    /// The SHA-256 of the file's bytes, in hex.
    pub hash: String,
    /// In the order of the file.
    pub profiles: Vec<Profile>,
    pub internal_networks: Vec<IpNet>,
    /// The site's own prefixes. `64:ff9b::/96` always counts, and need not be listed.
    pub nat64_prefixes: Vec<Ipv6Net>,
    pub dns: Dns,
}

impl Policy {
    pub fn profile(&self, name: &str) -> Result<&Profile, Problem> {
        self.profiles.iter().find(|profile| profile.name == name).ok_or_else(|| {
            let help = if self.profiles.is_empty() {
                "the policy has no profiles: add a `[profiles.NAME]` table".to_owned()
            } else {
                format!("choose {}", one_of(self.profiles.iter().map(|p| p.name.as_str())))
            };
            Problem::new(format!("the policy has no profile {}", quote(name)), help)
        })
    }
}

#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Dns {
    /// In lower case and punycode, with no trailing dot.
    pub internal_domains: Vec<String>,
}

/// What one kind of workload may reach.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Profile {
    pub name: String,
    pub cgroups: Vec<CgroupPattern>,
    pub workloads: Workloads,
    pub pods: Vec<PodSelector>,
    pub brokers: Vec<SocketAddr>,
    pub resolvers: Vec<SocketAddr>,
    /// These two join the addresses in [`Policy::resolve`].
    pub broker_services: Vec<ServicePort>,
    pub resolver_services: Vec<ServicePort>,
    pub allow: Vec<Rule>,
    /// For the broker that `run` starts. They open nothing in the kernel.
    pub allow_hosts: Vec<Site>,
    /// For `run` too. Without it, files are not confined.
    pub files: Option<Files>,
    pub deny: Vec<IpNet>,
    pub own_loopback: bool,
    pub inbound: bool,
    pub mode: Mode,
    pub record: Record,
}

impl Profile {
    /// A profile that can open no connection.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            cgroups: Vec::new(),
            workloads: Workloads::One,
            pods: Vec::new(),
            brokers: Vec::new(),
            resolvers: Vec::new(),
            broker_services: Vec::new(),
            resolver_services: Vec::new(),
            allow: Vec::new(),
            allow_hosts: Vec::new(),
            files: None,
            deny: Vec::new(),
            own_loopback: false,
            inbound: true,
            mode: Mode::Enforce,
            record: Record::All,
        }
    }
}

/// The only files that a command may use. A path may be relative, or start with `~`.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Files {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub hide: Vec<PathBuf>,
}

/// Whether a selected cgroup is one workload, or each of its children is.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Workloads {
    One,
    Children,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Mode {
    Enforce,
    /// Records what would be denied, and lets it through.
    Audit,
}

/// Which verdicts leave a record.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Record {
    All,
    Denied,
}
