//! `enforcer run`: its flags.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use policy::{Files, Rule, Site};

use super::{Budget, Places};
use crate::run::profile::Flags;
use crate::run::{self, Settings};

#[derive(clap::Args)]
pub struct Args {
    /// Start from a profile of this policy, which is reloaded when it changes. Without one, everything is denied
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// The profile to use, if the policy has several
    #[arg(long, value_name = "NAME", requires = "policy")]
    profile: Option<String>,
    /// Let any client reach this by name: `example.org`, `*.example.org`, `ssh://HOST`, `tcp://HOST:PORT` or `public`
    #[arg(long, value_name = "SITE", conflicts_with = "broker")]
    allow_host: Vec<Site>,
    /// The same, for a name that may have a private address
    #[arg(long, value_name = "SITE", conflicts_with = "broker")]
    allow_internal_host: Vec<Site>,
    /// Allow an HTTP proxy, and point the proxy variables at it. A name is resolved once
    #[arg(long, value_name = "HOST:PORT")]
    broker: Vec<String>,
    /// Allow a DNS server
    #[arg(long, value_name = "ADDR[:PORT]", value_parser = policy::parse_resolver)]
    resolver: Vec<SocketAddr>,
    /// Allow more, such as `public:443`, `10.0.0.5:5432` or `10.1.0.0/16:53/udp`
    #[arg(long, value_name = "RULE")]
    allow: Vec<Rule>,
    /// Let the command reach its own loopback servers
    #[arg(long)]
    own_loopback: bool,
    /// Deny nothing, and report what would be denied
    #[arg(long)]
    audit: bool,
    /// Run as this user: NAME, UID or UID:GID [default: the caller, or nobody for root]
    #[arg(long, value_name = "USER")]
    user: Option<String>,
    /// Let it read this. With --read, --write or --hide, all else is closed but the system's programs
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Let it read and change this
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Close this, within what it may read or write
    #[arg(long, value_name = "PATH")]
    hide: Vec<PathBuf>,
    /// Leave this Unix socket of the host within reach
    #[arg(long, value_name = "PATH")]
    allow_socket: Vec<PathBuf>,
    /// Append every record to this file, as JSON Lines. `-` is standard output
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    #[command(flatten)]
    budget: Budget,
    /// Print no denials
    #[arg(long, short)]
    quiet: bool,
    /// Exit with 1 if the command succeeded but something was denied, or would have been
    #[arg(long)]
    fail_on_deny: bool,
    #[arg(long, hide = true)]
    caller_env: Option<u32>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(args: Args, places: &Places) -> Result<ExitCode> {
    let flags = Flags {
        policy: args.policy,
        profile: args.profile,
        allow_hosts: args.allow_host,
        internal_hosts: args.allow_internal_host,
        brokers: args.broker,
        resolvers: args.resolver,
        allow: args.allow,
        own_loopback: args.own_loopback,
        audit: args.audit,
        files: Files { read: args.read, write: args.write, hide: args.hide },
    };
    run::run(Settings {
        root: places.root()?,
        state_dir: places.state_dir.clone(),
        flags,
        user: args.user,
        caller_env: args.caller_env,
        allow_sockets: args.allow_socket,
        log: args.log,
        budget: args.budget.record_budget,
        quiet: args.quiet,
        fail_on_deny: args.fail_on_deny,
        command: args.command,
    })
}
