//! The usual setting of a DNS case: an agent that may ask one resolver and reach the public web, a
//! public site, and an internal service on the same port.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::ops::{Deref, DerefMut};

use enforcer_tests::Protocol::Tcp;
use enforcer_tests::address::{GATEWAY_V4, GATEWAY_V6};
use enforcer_tests::dns::{Dnsmasq, NameServer, Scripted, Zone};
use enforcer_tests::{
    Cgroup, Confined, Daemon, EPERM, GREETING, Lab, Listener, Outcome, Probe, Record, Records,
    eventually, tool,
};

use crate::support::scene::{Family, assert_silent};

pub const NAME: &str = "site.test";
pub const PORT: u16 = 8080;

#[derive(Clone, Copy, Debug)]
pub enum Under {
    Run,
    Daemon,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Server {
    Scripted,
    Dnsmasq,
}

#[derive(Clone, Copy, Debug)]
pub struct Setting(pub Under, pub Server, pub Family);

impl Setting {
    /// Every pair of choices is in one of these. Each is printed, so that a failure names it.
    pub fn each() -> impl Iterator<Item = Self> {
        let settings = [
            Self(Under::Run, Server::Scripted, Family::V4),
            Self(Under::Run, Server::Dnsmasq, Family::V6),
            Self(Under::Daemon, Server::Dnsmasq, Family::V4),
            Self(Under::Daemon, Server::Scripted, Family::V6),
        ];
        settings.into_iter().inspect(|setting| println!("{setting:?}"))
    }

    /// For what no real server would say.
    pub fn scripted() -> impl Iterator<Item = Self> {
        Self::each().filter(|setting| setting.1 == Server::Scripted)
    }
}

pub fn resolver(family: Family) -> SocketAddr {
    (family.pick(GATEWAY_V4, GATEWAY_V6), 53).into()
}

/// A policy whose profile `p` makes a workload of each child of `/agents`. `more` may add keys to
/// the profile, and then tables.
pub fn policy(resolver: SocketAddr, more: &str) -> String {
    format!(
        "version = 1\n[profiles.p]\ncgroups = [\"/agents\"]\nworkloads = \"children\"\n\
         resolvers = [\"{resolver}\"]\nallow = [{{ to = \"public\", ports = [{PORT}] }}]\n{more}\n"
    )
}

/// A probe whose DNS is audited.
pub enum Agent {
    Run(Confined),
    Daemon(Probe, Daemon),
}

impl Agent {
    pub fn start(lab: &Lab, under: Under, policy: &str) -> Self {
        match under {
            Under::Run => Self::Run(lab.run().policy(policy).start()),
            Under::Daemon => {
                let cgroup = lab.cgroup_root().child("/agents/a");
                let daemon = lab.daemon(policy);
                Self::Daemon(lab.probe_in(&cgroup), daemon)
            }
        }
    }

    pub fn cgroup(&self, lab: &Lab) -> Cgroup {
        match self {
            Self::Run(confined) => confined.cgroup().clone(),
            Self::Daemon(..) => lab.cgroup_root().child("/agents/a"),
        }
    }

    /// Only the daemon has metrics, so under `run` there is nothing to check.
    #[track_caller]
    pub fn await_messages(&self, outcome: &str, count: u64) {
        if let Self::Daemon(_, daemon) = self {
            let series = format!("enforcer_dns_messages_total{{outcome=\"{outcome}\"}}");
            daemon.await_metric(&series, count);
        }
    }

    /// Waits until the log has this many `dns` records.
    #[track_caller]
    pub fn await_lookups(&self, count: usize) {
        let log = match self {
            Self::Run(confined) => confined.log_path(),
            Self::Daemon(_, daemon) => daemon.log_path(),
        };
        let written = || fs::read_to_string(log).unwrap().matches(r#""type":"dns""#).count();
        eventually("the lookups to be logged", || (written() == count).then_some(()));
    }

    #[track_caller]
    pub fn finish(self) -> Records {
        match self {
            Self::Run(confined) => confined.finish(),
            Self::Daemon(_, daemon) => daemon.stop(),
        }
    }
}

impl Deref for Agent {
    type Target = Probe;

    fn deref(&self) -> &Probe {
        match self {
            Self::Run(confined) => confined,
            Self::Daemon(probe, _) => probe,
        }
    }
}

impl DerefMut for Agent {
    fn deref_mut(&mut self) -> &mut Probe {
        match self {
            Self::Run(confined) => confined,
            Self::Daemon(probe, _) => probe,
        }
    }
}

pub struct Scene {
    pub agent: Agent,
    pub server: Box<dyn NameServer>,
    pub family: Family,
    pub public: IpAddr,
    pub private: IpAddr,
    /// The query type, and the class of `private`, in this family.
    pub record: &'static str,
    pub class: &'static str,
    site: Listener,
    service: Listener,
    visits: usize,
    pub lab: Lab,
}

impl Scene {
    pub fn new(setting: Setting) -> Self {
        Self::with(setting, "")
    }

    /// With `more` in the [`policy`].
    pub fn with(Setting(under, server, family): Setting, more: &str) -> Self {
        let (lab, resolver) = (Lab::new(), resolver(family));
        let (public, private) = (family.public(), family.private());
        lab.use_resolver(resolver.ip(), "");
        Self {
            agent: Agent::start(&lab, under, &policy(resolver, more)),
            server: match server {
                Server::Scripted => Box::new(Scripted::start(&lab, resolver)),
                Server::Dnsmasq => Box::new(Dnsmasq::start(&lab, resolver)),
            },
            family,
            public,
            private,
            record: family.pick("A", "AAAA"),
            class: family.private_class(),
            site: lab.remote_at((public, PORT).into()),
            service: lab.remote_at((private, PORT).into()),
            visits: 0,
            lab,
        }
    }

    /// Gives [`NAME`] these addresses.
    pub fn point(&mut self, addresses: &[IpAddr]) {
        self.server.publish(Zone::of(NAME, addresses));
    }

    /// What the C library finds for a name, in the agent's workload. It asks for A and AAAA at once.
    #[track_caller]
    pub fn getent(&self, name: &str) -> Vec<IpAddr> {
        let outcome = self.call(("getent", "libc-bin"), &format!("ahosts {name}"));
        assert!(matches!(outcome.code, Some(0 | 2)), "{outcome:#?}");
        let streams = outcome.stdout.lines().filter(|line| line.contains("STREAM"));
        let mut found: Vec<_> =
            streams.filter_map(|it| it.split(' ').next()?.parse().ok()).collect();
        found.sort_unstable();
        found
    }

    /// The addresses that dig finds, in the agent's workload, for these words.
    #[track_caller]
    pub fn dig(&self, words: &str) -> Vec<IpAddr> {
        self.try_dig(words).succeeded().lines().filter_map(|line| line.parse().ok()).collect()
    }

    pub fn try_dig(&self, words: &str) -> Outcome {
        let server = self.server.address().ip();
        let words = format!("-r @{server} +short +tries=1 +timeout=90 {words}");
        self.call(("dig", "bind9-dnsutils"), &words)
    }

    fn call(&self, (program, package): (&str, &str), words: &str) -> Outcome {
        let mut command =
            self.lab.command_in(&self.agent.cgroup(&self.lab), tool(program, package));
        Outcome::of(command.env("LC_ALL", "C.UTF-8").args(words.split_whitespace()))
    }

    #[track_caller]
    pub fn visit_the_site(&mut self) {
        assert_eq!(self.agent.reach(Tcp, self.site.address()), Ok(()));
        self.visits += 1;
    }

    #[track_caller]
    pub fn try_the_service(&mut self) {
        assert_eq!(self.agent.reach(Tcp, self.service.address()), Err(EPERM));
    }

    /// Ends the scene. The site must have had each visit, and the service nothing.
    #[track_caller]
    pub fn finish(self) -> Records {
        assert_silent(&self.service);
        assert_eq!(self.site.received().tcp, vec![GREETING; self.visits]);
        self.agent.finish()
    }
}

fn words(record: &Record, fields: &[&str]) -> String {
    fields.iter().filter_map(|field| record.text(field)).collect::<Vec<_>>().join(" ")
}

/// Each `dns` record, as `NAME TYPE RCODE ADDRESS/CLASS…`.
pub fn lookups(records: &Records) -> Vec<String> {
    let lookup = |record: &Record| {
        let answers: Vec<Record> = serde_json::from_value(record.0["answers"].clone()).unwrap();
        let answers = answers.iter().map(|it| words(it, &["address", "class"]).replace(' ', "/"));
        answers.fold(words(record, &["name", "query_type", "rcode"]), |all, it| all + " " + &it)
    };
    records.of_type("dns").map(lookup).collect()
}

/// Each `rebinding` record, as `NAME KIND ADDRESS CLASS PREVIOUS`.
pub fn alarms(records: &Records) -> Vec<String> {
    let fields = ["name", "kind", "address", "class", "previous"];
    records.of_type("rebinding").map(|record| words(record, &fields)).collect()
}

/// Each attempt on [`PORT`], as `VERDICT NAME`, with `rebinding` after it if it is so marked.
pub fn connects(records: &Records) -> Vec<String> {
    let attempts = records.attempts().filter(|it| it.number("port") == Some(PORT.into()));
    attempts.map(naming).collect()
}

pub fn naming(attempt: &Record) -> String {
    let is_marked = attempt.0.get("rebinding").is_some_and(|it| it == true);
    words(attempt, &["verdict", "name"]) + if is_marked { " rebinding" } else { "" }
}

pub fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort_unstable();
    lines
}
