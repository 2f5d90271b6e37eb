//! `enforcer explain`: the verdict on each destination, and why. It sends nothing.
//!
//! Destinations are read as a URL parser reads them, since that is what an agent's HTTP client
//! would do, and are shown as the address that the kernel would be asked for.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use enforcer_common::{Class, Decision, Destination, Facts, Reason, TCP, UDP, Verdict};
use policy::{Classifier, Mode, Policy, Profile};
use serde::Serialize;
use url::{Host, Url};

use crate::control::policy_file::{self, DEFAULT_PATH, Trust};
use linux::text::printable;
use loader::Oracle;
use tracing::warn;

const FORMS: &str = "help: write ADDR:PORT or a URL, with IPv6 in brackets, as in [fd00::5]:443";

#[derive(clap::Args)]
pub struct Args {
    /// The policy file
    #[arg(long, value_name = "FILE", default_value = DEFAULT_PATH)]
    policy: PathBuf,
    /// The profile to judge by; needed if the policy has more than one
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Judge UDP rather than TCP
    #[arg(long)]
    udp: bool,
    /// Print one JSON object for each destination
    #[arg(long)]
    json: bool,
    /// Ask the real kernel programs; needs root, and still sends nothing
    #[arg(long)]
    kernel: bool,
    /// ADDR:PORT or a URL; IPv4 may be in decimal, hex, octal or short form
    #[arg(value_name = "DEST", required = true, value_parser = Asked::parse)]
    destinations: Vec<Asked>,
}

#[derive(Clone)]
struct Asked {
    text: String,
    target: SocketAddr,
}

/// The fields that a `connection` record has too, under the same names.
#[derive(Serialize)]
struct Answer<'a> {
    verdict: &'static str,
    reason: &'static str,
    class: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<&'a str>,
    protocol: &'static str,
    address: IpAddr,
    port: u16,
    profile: &'a str,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let policy = policy_file::load(&args.policy, Trust::Any)?.policy;
    let profile = choose(&policy, args.profile.as_deref())?;
    if let Some(service) = profile.services().next() {
        warn!("only the daemon resolves Services such as {service}; here they open nothing");
    }
    let table = policy::compile(&policy, profile)?;
    let classes = Classifier::new(&policy);
    let host = linux::host::addresses()?;
    let oracle = args.kernel.then(|| Oracle::new(&table, &host)).transpose()?;
    let (number, protocol) = if args.udp { (UDP, "udp") } else { (TCP, "tcp") };

    let mut out = io::stdout().lock();
    let mut status = ExitCode::SUCCESS;
    for Asked { text, target } in &args.destinations {
        let destination = Destination::of(*target, number);
        let decision = match &oracle {
            Some(oracle) => oracle.judge(&destination)?,
            None => table.judge(&destination, Facts::default(), &host),
        };
        let verdict = Verdict::of(decision.reason, profile.mode == Mode::Audit);
        if verdict == Verdict::DENY {
            status = ExitCode::FAILURE;
        }
        let rule = policy::rule_name(&decision, &destination, &table.labels);
        if args.json {
            let answer = Answer {
                verdict: verdict.name(),
                reason: decision.reason.name(),
                class: decision.class.name(),
                rule: rule.as_deref(),
                protocol,
                address: target.ip(),
                port: target.port(),
                profile: &profile.name,
            };
            writeln!(out, "{}", serde_json::to_string(&answer)?)?;
            continue;
        }
        write!(out, "{verdict:<5} {protocol} {target}")?;
        if *text != target.to_string() {
            write!(out, " (from {})", printable(text))?;
        }
        let judged = classes.judged_as(target.ip());
        if judged != target.ip() {
            write!(out, " (NAT64 for {judged})")?;
        }
        let why = why(&decision, &printable(rule.as_deref().unwrap_or_default()), profile);
        writeln!(out, ": {}, class {}: {why}", decision.reason, decision.class)?;
    }
    Ok(status)
}

fn choose<'a>(policy: &'a Policy, name: Option<&str>) -> Result<&'a Profile> {
    match (name, policy.profiles.as_slice()) {
        (Some(name), _) => Ok(policy.profile(name)?),
        (None, [only]) => Ok(only),
        (None, []) => bail!("the policy has no profiles\nhelp: add a `[profiles.NAME]` table"),
        (None, several) => {
            let names: Vec<_> = several.iter().map(|profile| profile.name.as_str()).collect();
            bail!(
                "the policy has several profiles\nhelp: give --profile one of {}",
                names.join(", ")
            )
        }
    }
}

fn why(decision: &Decision, rule: &str, profile: &Profile) -> String {
    let words = match (decision.reason, decision.class) {
        (Reason::ALLOW_RULE, _) => return format!("the rule `{rule}` opens it"),
        (Reason::DENY_RULE, _) => return format!("the `deny` entry `{rule}` covers it"),
        (Reason::BROKER, _) => "it is in `brokers`",
        (Reason::RESOLVER, _) => "it is in `resolvers`",
        (Reason::NOT_ALLOWED, _) => "no rule matches this address, port and protocol",
        (Reason::PROHIBITED_CLASS, Class::UNSPECIFIED) => "nothing opens this class",
        (Reason::PROHIBITED_CLASS, Class::METADATA | Class::HOST) => {
            "only a rule for this one address and port opens it"
        }
        (Reason::PROHIBITED_CLASS, Class::LOOPBACK) if profile.own_loopback => {
            "`own_loopback` opens it only while the workload itself listens there"
        }
        (Reason::PROHIBITED_CLASS, _) => "no rule inside this class matches it",
        _ => "the profile's rules had no part in this",
    };
    words.to_owned()
}

impl Asked {
    fn parse(text: &str) -> Result<Self, String> {
        let target = target(text.trim()).map_err(|error| format!("{error:#}"))?;
        Ok(Self { text: text.to_owned(), target })
    }
}

fn target(text: &str) -> Result<SocketAddr> {
    if text.parse::<Ipv6Addr>().is_ok() {
        bail!("it has no port\n{FORMS}");
    }
    let parse = |url: &str| Url::parse(url).map_err(|error| anyhow::anyhow!("{error}\n{FORMS}"));
    let (url, port) = if text.contains("://") {
        let url = parse(text)?;
        let port = url.port_or_known_default();
        (url, port)
    } else {
        // A URL forgets a port that is its scheme's default, so one of two schemes must keep it.
        let url = parse(&format!("http://{text}"))?;
        let port = url.port().or(parse(&format!("https://{text}"))?.port());
        (url, port)
    };
    // A scheme that the URL standard does not know, such as `redis`, leaves its host unread.
    let address = match Host::parse(url.host_str().unwrap_or_default())? {
        Host::Ipv4(address) => address.into(),
        Host::Ipv6(address) => address.to_canonical(),
        Host::Domain(name) => bail!(
            "`{name}` is a DNS name, and the kernel judges addresses\n\
             help: look it up with `getent ahosts`, and explain each address"
        ),
    };
    Ok(SocketAddr::new(address, port.with_context(|| format!("it has no port\n{FORMS}"))?))
}
