//! The configuration of `enforcer broker`, as it is written.
//!
//! It names the files that hold secrets, and the broker reads those. A file's name is relative to
//! the configuration's directory, unless it starts with `$CREDENTIALS_DIRECTORY`.

mod tenant;
mod tool;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::{IpNet, Ipv6Net};
use url::Url;

pub use self::tenant::{Credential, Tenant};
pub use self::tool::{ArgumentType, Intent, Tool};
use super::define::{
    Format, Reader, Table, default_from_keys, list, named, nested, number, table, text, verbatim,
};
use super::shared;
use crate::problem::{Problem, quote};
use crate::syntax;
use crate::upstream::Bypass;

const TENANT_HEADER: &str = "start each tenant with a header such as `[tenants.agents]`";

table! {
    /// Where the broker listens, and what each of its callers may ask of it.
    #[table(noun = "configuration", help = TENANT_HEADER)]
    pub struct Config {
        /// The address and port to listen on.
        pub listen: SocketAddr = text(listen_address).or((Ipv4Addr::LOCALHOST, 3128).into());
        pub upstream: Option<Url> = shared::upstream();
        pub no_proxy: Vec<Bypass> = shared::no_proxy();
        /// A PEM file of authorities to trust beside the system's.
        pub ca_file: Option<PathBuf> = verbatim().optional();
        pub nat64_prefixes: Vec<Ipv6Net> = shared::nat64_prefixes();
        pub internal_networks: Vec<IpNet> = shared::internal_networks();
        /// Prohibited ranges that names may lead to after all. A metadata address never opens.
        pub allow_networks: Vec<IpNet> = list(text(opened_network));
        /// Timeouts, and the limits on what a site answers.
        pub limits: Limits = nested().or_else(Limits::default);
        /// Turns on `POST /redact`, and the tools that have `redact = true`.
        pub redact: Option<Redact> = nested().optional();
        /// The callers, by name.
        pub tenants: BTreeMap<String, Tenant> = named(any_name, nested(), TENANT_HEADER).required();
    }
}

table! {
    /// Timeouts, and the limits on what a site answers to `/fetch` or a tool.
    #[table(noun = "`[limits]` table", help = "start a `[limits]` table")]
    pub struct Limits {
        /// The time for the look-up and the connection, and again for TLS.
        pub connect_seconds: NonZeroU32 = positive(10);
        /// The time for a whole fetch or tool call.
        pub total_seconds: NonZeroU32 = positive(60);
        /// How long a tunnel may be silent once one side has closed it.
        pub half_closed_seconds: NonZeroU32 = positive(30);
        /// How long a caller or a site may take none of the bytes that wait for it.
        pub stalled_seconds: NonZeroU32 = positive(300);
        /// How long the open requests may go on after `SIGTERM`.
        pub drain_seconds: u32 = number("from 0 to 4294967295").or(25);
        /// How many redirects `/fetch` follows. A tool follows none.
        pub redirects: u8 = number("from 0 to 255").or(0);
        /// The size of an answer as gzip.
        pub compressed_bytes: usize = number("of bytes").or(5 << 20);
        /// The size of an answer as text.
        pub bytes: usize = number("of bytes").or(10 << 20);
        /// The content types that an answer may have, each with up to one `*`.
        pub content_types: Vec<String> = list(verbatim()).or(
            ["text/*", "application/json", "application/xml", "*+json", "*+xml"]
                .map(String::from)
                .into(),
        );
    }
}

default_from_keys!(Limits);

/// The duration that one of the `_seconds` limits stands for.
pub fn seconds(count: NonZeroU32) -> Duration {
    Duration::from_secs(count.get().into())
}

table! {
    /// How secrets are replaced in an answer.
    #[table(noun = "`[redact]` table", help = r#"write `[redact]`, and below it `key_file = "redact.key"`"#)]
    pub struct Redact {
        /// The file of the key that signs answers.
        pub key_file: PathBuf = verbatim();
        /// The rules to turn off, or `refusal`.
        pub disable: Vec<String> = list(verbatim());
        /// More rules: a regular expression under each name.
        pub rules: BTreeMap<String, String> =
            named(any_name, verbatim(), "write `rules.NAME = 'PATTERN'`");
    }
}

/// Refuses a tool that redacts when there is no key to sign with.
pub(crate) fn check(reader: &mut Reader, config: &Config, keys: &<Config as Table>::Places) {
    if keys.redact.span.is_some() {
        return;
    }
    for (tenant, span) in config.tenants.values().zip(&keys.tenants.entries) {
        if let Some((name, _)) = tenant.tools.iter().find(|(_, tool)| tool.redact) {
            let message = format!(
                "this tenant's tool {} has `redact = true`, and there is no key",
                quote(name)
            );
            let help = "add a `[redact]` table with a `key_file`";
            reader.error(span.clone(), Problem::new(message, help));
        }
    }
}

fn positive(default: u32) -> Format<NonZeroU32> {
    number("from 1 to 4294967295").or(NonZeroU32::new(default).expect("a positive default"))
}

fn any_name(name: &str) -> Result<String, Problem> {
    Ok(name.to_owned())
}

fn listen_address(text: &str) -> Result<SocketAddr, Problem> {
    let help = "write `ADDR:PORT`, such as `127.0.0.1:3128` or `[::1]:3128`";
    text.parse().map_err(|_| Problem::new("this is not an IP address with a port", help))
}

/// A CIDR is taken as it is written, so that it opens no more than it did in release 0.1.0.
fn opened_network(text: &str) -> Result<IpNet, Problem> {
    text.parse().or_else(|_| syntax::network(text))
}
