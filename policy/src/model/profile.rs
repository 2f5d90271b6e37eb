//! A profile, and the tables in it other than its rules.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::checks::{Entry, check_profile};
use super::define::{
    Format, Reader, Span, Table, TableAt, Value, boolean, default_from_keys, items, keyword,
    keywords, list, named, nested, table, text,
};
use super::host_rule::{self, HostRule};
use super::rule::{Rule, rules};
use super::selection::Selection;
use super::shared::{RULES, at_most_4096};
use crate::cgroup::CgroupPattern;
use crate::problem::Problem;
use crate::site::{Hosts, Site};
use crate::syntax::kubernetes::{self, ServicePort};
use crate::syntax::{self, parse_broker, parse_resolver};

table! {
    /// A set of cgroups, and what they may reach.
    #[table(noun = "profile", help = "start each profile with a header such as `[profiles.agent]`")]
    pub struct Profile {
        /// Paths below the cgroup v2 root. `*` matches within one component.
        pub cgroups: Vec<CgroupPattern> = list(text(str::parse))
            .limit(at_most_4096("cgroups", "select their parents, or use `*`"));
        /// Whether each match is one workload, or each of its children is.
        pub workloads: Workloads = keyword(Workloads::WORDS).or(Workloads::One);
        /// The Kubernetes pods that it selects.
        pub pods: Vec<PodSelector> = list(nested())
            .limit(at_most_4096("pod selectors", "give the pods a common label"));
        /// The proxies that may be reached over TCP, as `ADDR:PORT`, `http://ADDR:PORT/` or
        /// `service:NAMESPACE/NAME:PORT`.
        pub brokers: Vec<SocketAddr>, pub broker_services: Vec<ServicePort> =
            endpoints(None, |text| Ok(parse_broker(text)?));
        /// The DNS servers that may be reached, as `ADDR` or `service:NAMESPACE/NAME`, with any `:PORT`.
        pub resolvers: Vec<SocketAddr>, pub resolver_services: Vec<ServicePort> =
            endpoints(Some(53), parse_resolver);
        /// What else may be reached.
        pub allow: Vec<Rule> = rules().limit(RULES);
        /// The sites that may be reached by name, through the profile's own broker. Each is a site
        /// such as `example.org`, `*.example.org` or `ssh://git.example.org`, or a table.
        pub allow_hosts: Vec<Site>, pub host_rules: Vec<HostRule> =
            host_rule::sites_and_rules().limit(RULES);
        pub deny_hosts: Vec<Hosts> = host_rule::deny_hosts().limit(RULES);
        /// Confines the files of a command under `enforcer run`. All that it does not name is closed.
        pub files: Option<Files> = nested().optional();
        /// Addresses or CIDRs that nothing opens.
        pub deny: Vec<IpNet> = list(text(syntax::network)).limit(RULES);
        /// Whether a workload may reach its own loopback listeners.
        pub own_loopback: bool = boolean().or(false);
        /// Whether a workload may reply on TCP connections that it accepted.
        pub inbound: bool = boolean().or(true);
        /// `audit` records what it would deny, and lets it through. `learn` does so only for
        /// public names.
        pub mode: Mode = keyword(Mode::WORDS).or(Mode::Enforce).check(warn_of_mode);
        /// Which decisions get a record.
        pub record: Record = keyword(Record::WORDS).or(Record::All);
    }
    not_keys {
        pub name: String,
    }
}

table! {
    /// The only files and folders that a command may use. A path may start with `~/`, or be
    /// relative to the working directory.
    #[table(noun = "`files` table", help = r#"write `files = { read = ["/opt/tool"], write = ["."] }`"#)]
    pub struct Files {
        /// What may be read and executed.
        pub read: Vec<PathBuf> = list(text(plain_path));
        /// What may be changed too.
        pub write: Vec<PathBuf> = list(text(plain_path));
        /// What is closed, within those.
        pub hide: Vec<PathBuf> = list(text(plain_path));
    }
}

default_from_keys!(Files);

table! {
    /// Selects the pods of a namespace that have all of some labels.
    #[table(noun = "selector", help = r#"write `{ namespace = "agents", labels = { role = "agent" } }`"#)]
    #[derive(Deserialize, Serialize)]
    pub struct PodSelector {
        /// Their namespace.
        pub namespace: String = text(kubernetes::namespace);
        /// The labels that they have. Left out, it selects the whole namespace.
        pub labels: BTreeMap<String, String> =
            named(kubernetes::label_key, label_value(), PodSelector::HELP);
    }
}

keywords! {
    /// Whether a selected cgroup is one workload, or each of its children is.
    pub enum Workloads {
        One = "one",
        Children = "children",
    }
}

keywords! {
    #[derive(Default, Deserialize)]
    pub enum Mode {
        #[default]
        Enforce = "enforce",
        /// Records what would be denied, and lets it through.
        Audit = "audit",
        /// Lets any public name through, and records those that no rule allows.
        Learn = "learn",
    }
}

keywords! {
    /// Which verdicts leave a record.
    pub enum Record {
        All = "all",
        Denied = "denied",
    }
}

impl Profile {
    /// A profile that can open no connection.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::defaults().expect("no key is required") }
    }

    /// Whether it has a broker of its own, as it does with any host rule or in learn mode.
    pub fn has_broker(&self) -> bool {
        self.allow_hosts.len() + self.host_rules.len() > 0 || self.mode == Mode::Learn
    }

    /// Every entry of `allow_hosts`: the sites, and then the tables.
    pub fn all_host_rules(&self) -> impl Iterator<Item = HostRule> {
        self.allow_hosts.iter().cloned().map(HostRule::from).chain(self.host_rules.iter().cloned())
    }
}

impl PodSelector {
    pub fn matches(&self, namespace: &str, labels: &BTreeMap<String, String>) -> bool {
        self.namespace == namespace
            && self.labels.iter().all(|(key, value)| labels.get(key) == Some(value))
    }
}

impl fmt::Display for PodSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels: Vec<_> =
            self.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        write!(f, "{}{{{}}}", self.namespace, labels.join(","))
    }
}

/// The checks that compare a profile's keys with each other, and with earlier profiles.
pub(super) fn check(
    reader: &mut Reader,
    profile: &Profile,
    name: Span,
    TableAt { keys, .. }: &TableAt<Profile>,
    selection: &mut Selection,
) {
    if let Some(files) = &keys.files.span
        && profile.cgroups.len() + profile.pods.len() > 0
    {
        let message =
            "`files` works only under `run`, and not for the cgroups and pods selected here";
        let help = "confine their files in the unit, the container or the pod";
        reader.warn(files.clone(), Problem::new(message, help));
    }
    if let Some(span) = keys.deny_hosts.entries.first().filter(|_| !profile.has_broker()) {
        let message = "`deny_hosts` denies nothing here, since the profile has no host rule";
        let help = "add `allow_hosts`, such as `[\"public\"]`, in place of any wide `allow` rule";
        reader.warn(span.clone(), Problem::new(message, help));
    }
    for (pattern, span) in profile.cgroups.iter().zip(&keys.cgroups.entries) {
        selection.add(reader, &profile.name, pattern, span.clone());
    }
    // Lent out for the check, which reports to the reader as it goes.
    let classes = std::mem::take(&mut reader.classes);
    let upstream = reader.upstream.clone();
    check_profile(&classes, upstream.as_ref(), profile, |entry, finding| {
        let span = match entry {
            Entry::Profile => &name,
            Entry::Broker(index) => &keys.brokers.entries[index],
            Entry::Resolver(index) => &keys.resolvers.entries[index],
            Entry::Resolvers => keys.resolvers.span.as_ref().unwrap_or(&name),
            Entry::Host(index) => &keys.allow_hosts.entries[index],
            Entry::Allow(index) => &keys.allow.entries[index],
            Entry::Deny(index) => &keys.deny.entries[index],
        };
        reader.report(span.clone(), finding);
    });
    reader.classes = classes;
}

fn warn_of_mode(reader: &mut Reader, mode: &Mode, value: &Value, _: &[Span]) {
    let message = match mode {
        Mode::Enforce => return,
        Mode::Audit => "in audit mode the profile denies nothing",
        Mode::Learn => "in learn mode the profile lets any public name through",
    };
    let help = "remove this line once the `would_deny` records show nothing that is needed";
    reader.warn(value.span(), Problem::new(message, help));
}

/// A list of addresses and Services, each kept apart. The Services join the addresses in
/// `Policy::resolve`. Only the addresses have their places collected.
fn endpoints(
    default_port: Option<u16>,
    parse_address: fn(&str) -> Result<SocketAddr, Problem>,
) -> Format<(Vec<SocketAddr>, Vec<ServicePort>)> {
    Format::new(
        move |reader, value, spans| {
            let (mut addresses, mut services) = (Vec::new(), Vec::new());
            for item in items(Some(value)) {
                reader.text(item, |text| {
                    if let Some(service) = kubernetes::after_service(text) {
                        services.push(kubernetes::service_port(service, default_port)?);
                    } else {
                        addresses.push(parse_address(text)?);
                        spans.push(item.span());
                    }
                    Ok(())
                });
            }
            Some((addresses, services))
        },
        move |generator| list(text(parse_address)).schema(generator),
    )
    .or_else(Default::default)
}

fn plain_path(text: &str) -> Result<PathBuf, Problem> {
    if text.is_empty() || text.contains(['*', '$', '\0']) {
        let help =
            "name one file or folder, with no pattern or variable; `~/` is the account's home";
        return Err(Problem::new("this is not a plain path", help));
    }
    Ok(text.into())
}

/// TOML reads `a.b = "c"` as a table, so a label with an unquoted dot gets help of its own.
fn label_value() -> Format<String> {
    let help = "put a label's name in \"quotes\" if it has a dot, and its value always";
    Format::new(
        |reader, value, _| match value.get_ref().is_table() {
            true => reader.mismatch(value, "text", help),
            false => reader.text(value, kubernetes::label_value),
        },
        String::json_schema,
    )
}
