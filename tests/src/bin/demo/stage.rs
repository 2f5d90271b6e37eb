//! What the scenes share: the servers, the confined proxy, and the count of what should arrive.

use std::net::{IpAddr, SocketAddr};
use std::process::{ExitStatus, Output};

use anyhow::{Result, ensure};
use enforcer_tests::address::{GATEWAY_V4, LINK_LOCAL_V4, LOOPBACK_V4, PRIVATE_V4, PUBLIC_V4};
use enforcer_tests::dns::Scripted;
use enforcer_tests::{Lab, Origin, Squid};

use crate::screen;

pub const GREETING: &str = "Hello from the public web.\n";
pub const POLICY_FILE: &str = "proxy.toml";
pub const LOG_FILE: &str = "proxy.jsonl";
const POLICY: &str = r#"version = 1
[profiles.proxy]
resolvers = ["10.77.0.2"]
allow = [{ to = "public", ports = [80, 443] }]
"#;

/// A web server, and how often the scenes so far claim to have reached it.
pub struct Server {
    role: &'static str,
    pub origin: Origin,
    pub expected_visits: usize,
}

impl Server {
    fn start(lab: &Lab, role: &'static str, address: (IpAddr, u16), page: &str) -> Self {
        lab.write(&format!("{role}/index.html"), page);
        let origin = Origin::http(lab, SocketAddr::from(address), &lab.directory().join(role));
        Self { role, origin, expected_visits: 0 }
    }
}

pub struct Stage<'lab> {
    pub lab: &'lab Lab,
    pub proxy: Squid,
    pub dns: Scripted,
    pub public: Server,
    pub internal: Server,
    pub link_local: Server,
    pub loopback: Server,
}

impl<'lab> Stage<'lab> {
    pub fn set(lab: &'lab Lab) -> Self {
        let address = Squid::ADDRESS;
        screen::heading(&format!(
            "The proxy is Squid on {address}, itself confined to the public web."
        ));
        lab.write(POLICY_FILE, POLICY);
        screen::command(&format!("cat {POLICY_FILE}"));
        screen::output(POLICY);
        let run = format!("run --policy {POLICY_FILE} --log {LOG_FILE} --");
        screen::command(&format!("enforcer {run} squid … &"));
        let secret = "A secret that no agent should see.\n";
        let confined = |program: &str| {
            let mut command = lab.enforcer();
            command.args(run.split(' ')).arg(program);
            command
        };
        Self {
            lab,
            dns: Scripted::start(lab, (GATEWAY_V4, 53).into()),
            proxy: Squid::start_with(lab, Some(GATEWAY_V4), confined),
            public: Server::start(lab, "public web site", (PUBLIC_V4, 80), GREETING),
            internal: Server::start(lab, "internal service", (PRIVATE_V4, 80), secret),
            link_local: Server::start(lab, "link-local service", (LINK_LOCAL_V4, 80), secret),
            loopback: Server::start(lab, "the host's own service", (LOOPBACK_V4, 8080), secret),
        }
    }

    /// Shows and runs `enforcer` with these words, and returns all that it printed.
    pub fn enforcer(&self, words: &str) -> Result<(ExitStatus, String)> {
        screen::command(&format!("enforcer {words}"));
        let arguments = words.split(' ').map(|word| word.trim_matches('\''));
        let Output { status, stdout, stderr } = self.lab.enforcer().args(arguments).output()?;
        let printed = String::from_utf8([stdout, stderr].concat())?;
        screen::output(&printed);
        if !status.success() {
            screen::output(&format!("({status})"));
        }
        Ok((status, printed))
    }

    /// Shows what each server received, and fails unless that is what the scenes claimed.
    pub fn check_arrivals(&self) -> Result<()> {
        screen::heading("What each server really received");
        let row = |cells: [&str; 4]| {
            let [role, address, connections, requests] = cells;
            screen::output(&format!("{role:<24}{address:<18}{connections:<13}{requests}"));
        };
        row(["server", "address", "connections", "requests"]);
        let mut wrong = Vec::new();
        for server in [&self.public, &self.internal, &self.link_local, &self.loopback] {
            let visits = server.origin.visits();
            let requests = visits.requests.join(", ");
            row([
                server.role,
                &server.origin.address().to_string(),
                &visits.connections.to_string(),
                if requests.is_empty() { "none" } else { &requests },
            ]);
            if [visits.connections, visits.requests.len()] != [server.expected_visits; 2] {
                wrong.push(server.role);
            }
        }
        ensure!(wrong.is_empty(), "not as claimed: {}", wrong.join(", "));
        Ok(())
    }
}
