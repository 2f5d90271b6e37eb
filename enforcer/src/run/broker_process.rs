//! The broker that `run` starts for `allow_hosts`.
//!
//! It is a second `enforcer run`, so it gets the same sandbox, an account of its own, and a profile
//! of public addresses and the host's resolvers. It reads its token from its standard input, ends
//! when that does, and reports on its standard error.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{env, fs, io, iter, thread};

use anyhow::{Context, Result, bail, ensure};
use broker::Decision;
use policy::{Hosts, Policy, Record, Site};
use serde::{Deserialize, Serialize};

use linux::cgroup::Cgroup;
use linux::instances::Instances;
use linux::text::printable;
use records::{Body, Entry, Request};
use tracing::{info, warn};

/// Debian and systemd both give this id to nobody, not even to `nobody`.
const ACCOUNT: &str = "65533:65533";
/// All that it needs of the caller's environment, which holds the agent's keys.
const PASSED_ON: [&str; 2] = ["SSL_CERT_FILE", "SSL_CERT_DIR"];
/// For each tick of the audit. Past it, the broker waits.
const RECORDS_AT_ONCE: usize = 100;
/// The broker has no privilege, and must not be able to fill root's memory with one line.
const MAX_LINE_BYTES: u64 = 8 << 20;

#[derive(Deserialize, Serialize)]
pub enum Message {
    Listening(SocketAddr),
    Request(Box<Decision>),
}

impl Message {
    pub fn send(&self) {
        let line = format!("{}\n", serde_json::json!(self));
        // If `run` has gone, this process is about to as well.
        let _ = io::stderr().write_all(line.as_bytes());
    }
}

pub struct BrokerProcess {
    pub address: SocketAddr,
    pub token: String,
    process: Child,
    /// Until [`Self::listen`].
    output: Option<BufReader<ChildStderr>>,
    decisions: Option<Receiver<Decision>>,
}

impl BrokerProcess {
    /// `command` is `enforcer run`, with the options that it shares with the caller's.
    pub fn start(mut command: Command, policy: &Policy) -> Result<Self> {
        let profile = &policy.profiles[0];
        // What the agent may never reach is closed to its broker too.
        let closed = policy.internal_networks.iter().chain(&profile.deny);
        let closed = closed.map(|network| format!("--internal-network={network}"));
        let gateways = policy.nat64_prefixes.iter().map(|it| format!("--nat64-prefix={it}"));
        let closed: Vec<_> = closed.chain(gateways).collect();
        for site in &profile.allow_hosts {
            if let Hosts::Address(address) = site.hosts {
                ensure!(
                    !profile.deny.iter().any(|it| it.contains(&address)),
                    "`deny` covers the site {site}"
                );
            }
            command.arg(format!("--allow={}/tcp", destination(site)));
        }
        command
            .args(resolvers().iter().map(|address| format!("--resolver={address}")))
            .args(&closed)
            .args(
                policy.dns.internal_domains.iter().map(|name| format!("--internal-domain={name}")),
            )
            .args((profile.record == Record::Denied).then_some("--record-only-denied"))
            .args(["--quiet", "--user", ACCOUNT, "--", "/proc/self/exe", "broker"])
            .args(&closed)
            .args(profile.allow_hosts.iter().map(|site| format!("--for-site={site}")))
            .env_clear()
            .envs(PASSED_ON.iter().filter_map(|name| Some((name, env::var_os(name)?))))
            .current_dir("/")
            // Ctrl-C is for the agent, which may need its broker in order to end well.
            .process_group(0);
        let mut process = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;

        let mut random = [0; 16];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
        let token = format!("{:032x}", u128::from_ne_bytes(random));
        // If it has failed already, its output says why.
        let _ = writeln!(process.stdin.as_mut().context("no pipe")?, "{token}");
        let mut output = BufReader::new(process.stderr.take().context("no pipe")?);
        let Some(Message::Listening(address)) = messages(&mut output).next() else {
            bail!("it ended with {}", process.wait()?);
        };
        Ok(Self { address, token, process, output: Some(output), decisions: None })
    }

    /// Starts a thread, so call it after the agent's fork.
    pub fn listen(&mut self) -> Result<()> {
        let (sender, decisions) = mpsc::sync_channel(RECORDS_AT_ONCE);
        let mut output = self.output.take().context("the broker is being read already")?;
        thread::Builder::new().name("broker".into()).spawn(move || {
            messages(&mut output).try_for_each(|message| match message {
                Message::Request(decision) => sender.send(*decision).ok(),
                Message::Listening(_) => Some(()),
            })
        })?;
        self.decisions = Some(decisions);
        Ok(())
    }

    pub fn decisions(&self) -> Vec<Decision> {
        self.decisions.iter().flat_map(Receiver::try_iter).take(RECORDS_AT_ONCE).collect()
    }

    /// Tells it to end, and gives the decisions that come within `timeout`. `None` once it has gone.
    pub fn wind_down(&mut self, timeout: Duration) -> Option<Vec<Decision>> {
        drop(self.process.stdin.take());
        match self.decisions.as_ref().map(|decisions| decisions.recv_timeout(timeout)) {
            Some(Ok(first)) => return Some(iter::once(first).chain(self.decisions()).collect()),
            Some(Err(RecvTimeoutError::Timeout)) => return Some(Vec::new()),
            Some(Err(RecvTimeoutError::Disconnected)) | None => {}
        }
        // With no reader left, nothing that it still says can hold it up.
        self.output = None;
        match self.process.wait() {
            Ok(status) if !status.success() => {
                warn!("the broker ended early, with {status}")
            }
            _ => {}
        }
        None
    }
}

/// Makes the broker's decisions records of the command that it serves.
pub struct Requests {
    profile: String,
    cgroup: Cgroup,
    instance: String,
    pub denied: u64,
}

impl Requests {
    pub fn new(profile: &str, cgroup: &Cgroup) -> Result<Self> {
        let instance = Instances::new()?.of(cgroup.id);
        Ok(Self { profile: profile.to_owned(), cgroup: cgroup.clone(), instance, denied: 0 })
    }

    pub fn describe(&mut self, decisions: impl IntoIterator<Item = Decision>) -> Vec<Entry> {
        let describe = |decision| {
            let request = Request {
                decision: Decision { instance: Some(self.instance.clone()), ..decision },
                profile: Some(self.profile.clone()),
                workload: Some(self.cgroup.label()),
            };
            self.denied += u64::from(request.is_denial());
            Entry { workload: self.cgroup.id, ..Entry::now(Body::Request(Box::new(request))) }
        };
        decisions.into_iter().map(describe).collect()
    }
}

/// Whatever else it prints is a complaint, and is passed on.
fn messages(output: &mut impl BufRead) -> impl Iterator<Item = Message> {
    let complain = |line: &[u8]| {
        let line = String::from_utf8_lossy(&line[..line.len().min(libc::PIPE_BUF)]);
        info!("broker: {}", printable(line.trim_end().trim_start_matches("enforcer: ")));
    };
    let lines = iter::from_fn(move || {
        let mut line = Vec::new();
        output.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).ok()?;
        if !line.ends_with(b"\n") {
            output.skip_until(b'\n').ok()?;
        }
        Some(line).filter(|line| !line.is_empty())
    });
    lines
        .filter_map(move |line| serde_json::from_slice(&line).inspect_err(|_| complain(&line)).ok())
}

fn destination(site: &Site) -> String {
    match site.hosts {
        Hosts::Address(address) => SocketAddr::new(address, site.port).to_string(),
        _ => format!("public:{}", site.port),
    }
}

fn resolvers() -> Vec<IpAddr> {
    let file = fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let address =
        |line: &str| line.strip_prefix("nameserver")?.split_whitespace().next()?.parse().ok();
    file.lines().filter_map(address).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_past_the_limit_or_of_any_bytes_hides_no_later_message() {
        let message = |port: u16, length: u64| {
            let json = format!(r#"{{"Listening":"127.0.0.1:{port}"}}"#);
            [" ".repeat(length as usize - json.len()), json, "\n".into()].concat().into_bytes()
        };
        let lines = [
            message(1, MAX_LINE_BYTES),
            message(2, MAX_LINE_BYTES + 1),
            b"\xff\n".into(),
            message(3, 100),
        ];
        let port = |message| match message {
            Message::Listening(address) => address.port(),
            Message::Request(_) => panic!("no request was sent"),
        };
        assert_eq!(messages(&mut &lines.concat()[..]).map(port).collect::<Vec<_>>(), [1, 3]);
    }
}
