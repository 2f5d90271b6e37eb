//! The policy file's shape as a JSON Schema, for editors and linters.
//!
//! The types here only describe: [`crate::parse`] reads the file, and alone judges addresses and how
//! rules combine. A test keeps their keys and keywords equal to the parser's. Their doc comments are
//! published as the descriptions.

#![expect(dead_code, reason = "the types are described, and never built")]

use std::collections::BTreeMap;

use schemars::JsonSchema;

/// Which cgroups are confined, and what each may reach.
#[derive(JsonSchema)]
#[schemars(title = "enforcer policy", deny_unknown_fields)]
pub struct PolicyFile {
    /// The version of this format.
    #[schemars(extend("const" = 1))]
    version: u8,
    /// The profiles by name. A cgroup that two of them select takes the first.
    #[schemars(extend("propertyNames" = { "pattern": "^[A-Za-z0-9_.-]{1,63}$" }))]
    profiles: Option<BTreeMap<String, Profile>>,
    /// The site's own ranges in public space, as CIDRs. They get the class `internal`.
    internal_networks: Option<List<String>>,
    /// The /96 prefixes of the site's NAT64 gateways, beside `64:ff9b::/96`.
    nat64_prefixes: Option<List<String>>,
    /// Settings for the audit of DNS.
    dns: Option<Dns>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct Dns {
    /// Domains whose names are expected to have internal addresses.
    internal_domains: Option<List<String>>,
}

/// A set of cgroups, and what they may reach.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct Profile {
    /// Paths below the cgroup v2 root. `*` matches within one component.
    cgroups: Option<List<String>>,
    /// Whether each match is one workload, or each of its children is.
    #[schemars(extend("enum" = ["one", "children"], "default" = "one"))]
    workloads: Option<String>,
    /// The Kubernetes pods that it selects.
    pods: Option<List<Pods>>,
    /// The proxies that may be reached over TCP, as `ADDR:PORT`, `http://ADDR:PORT/` or `service:NAMESPACE/NAME:PORT`.
    brokers: Option<List<String>>,
    /// The DNS servers that may be reached, as `ADDR` or `service:NAMESPACE/NAME`, with any `:PORT`.
    resolvers: Option<List<String>>,
    /// What else may be reached.
    allow: Option<List<Rule>>,
    /// The sites of the broker that `enforcer run` starts, such as `pypi.org` or `*.pypi.org`.
    allow_hosts: Option<List<String>>,
    /// Confines the files of a command under `enforcer run`. All that it does not name is closed.
    files: Option<Files>,
    /// Addresses or CIDRs that nothing opens.
    deny: Option<List<String>>,
    /// Whether a workload may reach its own loopback listeners.
    #[schemars(extend("default" = false))]
    own_loopback: Option<bool>,
    /// Whether a workload may reply on TCP connections that it accepted.
    #[schemars(extend("default" = true))]
    inbound: Option<bool>,
    /// `audit` records what it would deny, and lets it through.
    #[schemars(extend("enum" = ["enforce", "audit"], "default" = "enforce"))]
    mode: Option<String>,
    /// Which decisions get a record.
    #[schemars(extend("enum" = ["all", "denied"], "default" = "all"))]
    record: Option<String>,
}

/// Files and folders. A path may start with `~/`, or be relative to the working directory.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct Files {
    /// What may be read and executed.
    read: Option<List<String>>,
    /// What may be changed too.
    write: Option<List<String>>,
    /// What is closed, within those.
    hide: Option<List<String>>,
}

/// Selects pods.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct Pods {
    /// Their namespace.
    namespace: String,
    /// The labels that they have. Left out, it selects the whole namespace.
    labels: Option<BTreeMap<String, String>>,
}

/// Opens a destination.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct Rule {
    /// `public`, an address, a CIDR or `service:NAMESPACE/NAME`.
    to: String,
    /// The ports that it opens. Left out, it opens all.
    #[schemars(extend("minItems" = 1))]
    ports: Option<List<Port>>,
    /// The protocols that it opens. Left out, it opens both.
    #[schemars(extend("minItems" = 1))]
    protocols: Option<List<Protocol>>,
    /// The rule's name in records.
    #[schemars(extend("minLength" = 1, "maxLength" = 128))]
    label: Option<String>,
}

/// A port, or a range such as `"8000-8100"`.
#[derive(JsonSchema)]
#[schemars(untagged)]
enum Port {
    One(std::num::NonZeroU16),
    Range(#[schemars(pattern("^[0-9]+( *- *[0-9]+)?$"))] String),
}

#[derive(JsonSchema)]
#[schemars(rename_all = "lowercase")]
enum Protocol {
    Tcp,
    Udp,
}

// A lone value is a list of one.
#[derive(JsonSchema)]
#[schemars(untagged, inline)]
enum List<T> {
    Many(Vec<T>),
    One(T),
}
