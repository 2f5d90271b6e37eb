//! `enforcer check`: validates a policy, and says what each profile allows.
//!
//! Every profile is compiled too, so a policy that passes fits in the kernel's maps.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use policy::{BrokerSettings, Bypass, HostRule, Mode, Parsed, Profile, Target, Wire, Workloads};

use crate::control::policy_file::{self, DEFAULT_PATH, Trust};
use linux::text::printable;
use loader::Compiled;

/// The entries of a list that the summary shows.
const MOST_LISTED: usize = 6;
/// The widest that the column of sites grows.
const SITE_COLUMN: usize = 40;

#[derive(clap::Args)]
pub struct Args {
    /// The policy file [default: /etc/enforcer/policy.toml]
    file: Option<PathBuf>,
    /// The policy file, named as the other commands take it
    #[arg(long, value_name = "FILE", conflicts_with = "file")]
    policy: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let path = args.file.or(args.policy).unwrap_or_else(|| DEFAULT_PATH.into());
    let name = policy_file::name(&path);
    let bytes = policy_file::read(&path, &Trust::Any)?;
    let mut stderr = io::stderr();
    let colour = stderr.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|v| v.is_empty());

    let Parsed { policy, warnings } = match policy_file::validate(&path, &bytes) {
        Ok(parsed) => parsed,
        Err(errors) => {
            write!(stderr, "{}", errors.render(&name, &bytes, colour))?;
            bail!("{name} has {}", counted(errors.len(), "mistake"));
        }
    };
    write!(stderr, "{}", warnings.render(&name, &bytes, colour))?;
    Compiled::new(&policy)?;

    let mut stdout = io::stdout().lock();
    let (profiles, warnings) = (policy.profiles.len(), warnings.len());
    let (profiles, warnings) = (counted(profiles, "profile"), counted(warnings, "warning"));
    writeln!(stdout, "{name} is valid: {profiles}, {warnings}")?;
    summarise_broker(&mut stdout, &policy.broker)?;
    for profile in &policy.profiles {
        summarise(&mut stdout, profile)?;
    }
    if let Some(objection) = policy_file::objection(&path) {
        writeln!(stderr, "\nnote: this file cannot be enforced for the whole host: {objection:#}")?;
    }
    Ok(ExitCode::SUCCESS)
}

fn summarise(out: &mut impl Write, profile: &Profile) -> io::Result<()> {
    let mode = match profile.mode {
        Mode::Enforce => "",
        Mode::Audit => " (audit mode: denies nothing)",
        Mode::Learn => " (learn mode: lets any public name through)",
    };
    writeln!(out, "\nprofile {}{mode}", profile.name)?;
    let cgroups = match profile.workloads {
        Workloads::One => "cgroups",
        Workloads::Children => "children of",
    };
    let also = [
        (profile.own_loopback, "its own loopback listeners"),
        (profile.inbound, "replies on accepted connections"),
    ];
    row(out, cgroups, &profile.cgroups)?;
    row(out, "pods", &profile.pods)?;
    row(out, "brokers", &profile.brokers)?;
    row(out, "brokers", &profile.broker_services)?;
    row(out, "resolvers", &profile.resolvers)?;
    row(out, "resolvers", &profile.resolver_services)?;
    row(out, "allow", &profile.allow)?;
    host_rules(out, profile)?;
    row(out, "deny hosts", &profile.deny_hosts)?;
    if let Some(files) = &profile.files {
        row(out, "files", ["confined, under run"])?;
        for (heading, paths) in
            [("read", &files.read), ("write", &files.write), ("hide", &files.hide)]
        {
            row(out, heading, paths.iter().map(|path| path.display()))?;
        }
    }
    row(out, "also", also.iter().filter(|(on, _)| *on).map(|(_, what)| what))?;
    row(out, "deny", profile.deny.iter().map(|net| Target::Net(*net)))?;
    let addresses = profile.brokers.len() + profile.resolvers.len() + profile.allow.len();
    if addresses + profile.services().count() == 0 && !profile.has_broker() {
        row(out, "allow", ["no destination outside the workload"])?;
    }
    Ok(())
}

/// Every host rule has a line, since its protocol may not be the one that its author had in mind.
fn host_rules(out: &mut impl Write, profile: &Profile) -> io::Result<()> {
    let widths = profile.all_host_rules().map(|rule| rule.host.to_string().len());
    let width = widths.filter(|width| *width <= SITE_COLUMN).max().unwrap_or(0);
    profile.all_host_rules().enumerate().try_for_each(|(index, rule)| {
        let line = format!("{:<width$}  {}", rule.host.to_string(), reading(&rule));
        row(out, if index == 0 { "hosts" } else { "" }, [line])
    })
}

/// What a host rule opens at its hosts.
pub(super) fn reading(rule: &HostRule) -> String {
    let protocol = match rule.host.wire() {
        Wire::Tls => "TLS",
        Wire::Http => "HTTP",
        Wire::Tcp => "any protocol",
    };
    let lists = [
        ("only", rule.methods.iter().map(ToString::to_string).collect()),
        ("only below", rule.paths.clone()),
        ("also at", rule.networks.iter().map(ToString::to_string).collect()),
    ];
    let limits = lists.iter().filter(|(_, list)| !list.is_empty());
    let limits: String =
        limits.map(|(lead, list)| format!(", {lead} {}", list.join(" or "))).collect();
    format!("{protocol} on port {}{limits}", rule.host.port)
}

/// The `[broker]` table, if it sets anything. The login of `upstream` is never shown.
fn summarise_broker(out: &mut impl Write, broker: &BrokerSettings) -> io::Result<()> {
    if *broker == BrokerSettings::default() {
        return Ok(());
    }
    let upstream = broker.upstream.iter().map(|proxy| {
        policy::proxy_authority(proxy) + if broker.has_login() { ", with a login" } else { "" }
    });
    let no_proxy = broker.no_proxy.iter().map(|bypass| match bypass {
        Bypass::All => "*".to_owned(),
        Bypass::Hosts(hosts, None) => hosts.to_string(),
        Bypass::Hosts(hosts, Some(port)) => format!("{hosts}:{port}"),
        Bypass::Net(net) => net.to_string(),
    });
    writeln!(out, "\neach profile's own broker")?;
    row(out, "address", &broker.address)?;
    row(
        out,
        "ports",
        broker.ports.iter().map(|ports| format!("{}-{}", ports.start(), ports.end())),
    )?;
    row(out, "upstream", upstream)?;
    row(out, "no proxy", no_proxy)?;
    row(out, "ca file", broker.ca_file.iter().map(|path| path.display()))
}

/// Writes a heading and the first entries of its list, or nothing for an empty list.
fn row(
    out: &mut impl Write,
    heading: &str,
    entries: impl IntoIterator<Item = impl Display>,
) -> io::Result<()> {
    let mut entries = entries.into_iter();
    let shown: Vec<_> = entries.by_ref().take(MOST_LISTED).map(|entry| entry.to_string()).collect();
    let more = match entries.count() {
        _ if shown.is_empty() => return Ok(()),
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    writeln!(out, "  {heading:<12} {}{more}", printable(&shown.join(", ")))
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
