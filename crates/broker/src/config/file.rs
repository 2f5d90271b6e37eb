//! The configuration as it is written. An unknown key is an error.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::{IpNet, Ipv6Net};
use serde::Deserialize;

use crate::files::Intent;
use crate::tools::Kind;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub version: u32,
    #[serde(default = "usual_address")]
    pub listen: SocketAddr,
    pub upstream: Option<String>,
    pub ca_file: Option<PathBuf>,
    #[serde(default)]
    pub internal_networks: Vec<IpNet>,
    #[serde(default)]
    pub allow_networks: Vec<IpNet>,
    #[serde(default)]
    pub nat64_prefixes: Vec<Ipv6Net>,
    #[serde(default)]
    pub limits: Limits,
    pub redact: Option<Redact>,
    pub tenants: BTreeMap<String, Tenant>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Redact {
    pub key_file: PathBuf,
    #[serde(default)]
    pub disable: Vec<String>,
    #[serde(default)]
    pub rules: BTreeMap<String, String>,
}

fn usual_address() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, 3128).into()
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub connect_seconds: NonZeroU32,
    pub total_seconds: NonZeroU32,
    pub half_closed_seconds: NonZeroU32,
    pub stalled_seconds: NonZeroU32,
    pub redirects: u8,
    pub compressed_bytes: usize,
    pub bytes: usize,
    pub content_types: Vec<String>,
}

pub fn seconds(count: NonZeroU32) -> Duration {
    Duration::from_secs(count.get().into())
}

impl Default for Limits {
    fn default() -> Self {
        let types = ["text/*", "application/json", "application/xml", "*+json", "*+xml"];
        Self {
            connect_seconds: const { NonZeroU32::new(10).expect("not zero") },
            total_seconds: const { NonZeroU32::new(60).expect("not zero") },
            half_closed_seconds: const { NonZeroU32::new(30).expect("not zero") },
            stalled_seconds: const { NonZeroU32::new(300).expect("not zero") },
            redirects: 0,
            compressed_bytes: 5 << 20,
            bytes: 10 << 20,
            content_types: types.map(String::from).into(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tenant {
    pub token_file: Option<PathBuf>,
    pub allow_hosts: Vec<String>,
    pub allow: Vec<Rule>,
    pub credentials: BTreeMap<String, Credential>,
    pub tools: BTreeMap<String, Tool>,
    pub concurrency: Option<NonZeroU32>,
    pub requests_per_second: Option<NonZeroU32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub host: String,
    pub methods: Option<Vec<String>>,
    pub paths: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Credential {
    pub file: PathBuf,
    pub header: Option<String>,
    pub prefix: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tool {
    pub origin: Option<String>,
    pub method: Option<String>,
    pub path: Option<String>,
    pub arguments: BTreeMap<String, Kind>,
    pub credential: Option<Credential>,
    pub file: Option<Intent>,
    pub allowed_paths: Vec<PathBuf>,
    pub blocked_paths: Vec<String>,
    pub redact: bool,
}
