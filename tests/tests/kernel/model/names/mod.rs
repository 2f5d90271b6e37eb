//! Episodes in which two profiles gain and lose host rules, while their agents look names up and connect.
//!
//! Each step is checked against [`rules`]: the errno or the answer, what the resolver was asked, what
//! reached which listener, and the grants in the kernel.

mod log;
mod rules;

use std::collections::BTreeSet;
use std::net::SocketAddr;

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::address::mapped;
use enforcer_tests::dns::{NameServer, RecordType, Scripted, Zone, addresses, query};
use enforcer_tests::wire::{Call, Handle, Request};
use enforcer_tests::worker::Process;
use enforcer_tests::{Daemon, EPERM, Errno, Lab, Probe, eventually};
use fastrand::Rng;
use nix::sys::signal::Signal;

use self::log::ExpectedLog;
use self::rules::{Lookup, Profile, Route, ZONE, destination};
use super::sinks::Sinks;

/// Each agent's workload, and the index of its profile.
const AGENTS: [(&str, usize); 3] = [("/n/0/x", 0), ("/n/0/y", 0), ("/n/1/x", 1)];
/// The first is the host's resolver. No server has the other.
const RESOLVERS: [&str; 2] = ["10.0.0.53:53", "[fd10::53]:53"];
const MOST_FLOWS: usize = 8;
const NXDOMAIN: u8 = 3;

/// A TCP connection that an agent keeps.
#[derive(Clone, Copy, Debug)]
struct Flow {
    agent: usize,
    socket: Handle,
    to: SocketAddr,
    route: Route,
}

pub struct Episode {
    seed: u64,
    rng: Rng,
    profiles: [Profile; 2],
    quarantined: Option<usize>,
    expected_log: ExpectedLog,
    agents: [Probe; 3],
    flows: Vec<Flow>,
    sinks: Sinks,
    resolver: Scripted,
    daemon: Daemon,
    /// For a failure to print.
    history: Vec<String>,
    lab: Lab,
}

impl Episode {
    pub fn begin(seed: u64) -> Self {
        let (lab, mut rng) = (Lab::new(), Rng::with_seed(seed));
        let sinks = Sinks::new(&lab);
        let mut resolver = Scripted::start(&lab, RESOLVERS[0].parse().unwrap());
        resolver.publish(
            ZONE.iter()
                .fold(Zone::default(), |zone, (name, address)| zone.host(name, 0, &[*address])),
        );
        lab.use_resolver(resolver.address().ip(), "");
        let agents = AGENTS.map(|(home, _)| lab.probe_in(&lab.cgroup_root().child(home)));
        let mut profiles = <[Profile; 2]>::default();
        profiles.iter_mut().for_each(|profile| drop(profile.change(&mut rng)));
        lab.set_policy(&policy(&profiles, 0));
        let daemon = lab.launch().arg("--prove-every=0").arg("--record-budget=0").start();
        let (quarantined, expected_log, flows, history) = Default::default();
        Self {
            seed,
            rng,
            profiles,
            quarantined,
            expected_log,
            agents,
            flows,
            sinks,
            resolver,
            daemon,
            history,
            lab,
        }
    }

    /// Takes one step, and says what came of it.
    pub fn step(&mut self) -> &'static str {
        let agent = self.rng.usize(..AGENTS.len());
        let outcome = match self.rng.u32(..100) {
            0..6 => self.reload(AGENTS[agent].1),
            6..8 => self.quarantine_or_release(agent),
            8 if self.profile(agent).has_broker() => self.kill_broker(AGENTS[agent].1),
            9..14 => self.send_datagram(agent),
            14..48 => self.look_up(agent),
            48..62 if !self.flows.is_empty() => self.use_flow(),
            _ => self.connect(agent),
        };
        self.await_agreement();
        outcome
    }

    pub fn finish(mut self) {
        std::mem::take(&mut self.flows).into_iter().for_each(|flow| self.close(flow));
        self.await_agreement();
        self.sinks.flush();
        self.expected_log.compare(&self.daemon, &["dns", "request", "connection"]);
    }

    /// Waits for the listeners to have just the model's connections, and the kernel just its grants.
    fn await_agreement(&mut self) {
        let open = Vec::from_iter(self.flows.iter().map(|flow| flow.to));
        eventually(&format!("the listeners to have just {open:?}"), || {
            (self.sinks.connections() == open).then_some(())
        });
        for (index, profile) in self.profiles.iter().enumerate() {
            let granted =
                profile.has_broker().then(|| BTreeSet::from_iter(profile.grants.keys().copied()));
            eventually(&format!("the grants of p{index} to be {granted:?}"), || {
                match (self.lab.profile_broker(&format!("p{index}")), &granted) {
                    (Some(broker), Some(granted)) => broker.grants() == *granted,
                    (broker, granted) => broker.is_none() && granted.is_none(),
                }
                .then_some(())
            });
        }
    }

    fn profile(&self, agent: usize) -> &Profile {
        &self.profiles[AGENTS[agent].1]
    }

    fn reload(&mut self, index: usize) -> &'static str {
        let ended = self.profiles[index].change(&mut self.rng);
        self.history.push(format!("reload, which ends the grants {ended:?} of p{index}"));
        let text = policy(&self.profiles, self.history.len());
        self.daemon.await_load(&text, || {
            self.lab.set_policy(&text);
            Process(self.daemon.pid()).signal(Signal::SIGHUP);
        });
        let agent = AGENTS.iter().position(|(_, profile)| *profile == index).unwrap();
        for &to in &ended {
            if self.profiles[index].route(to).is_none() {
                self.use_ended_grant(agent, to);
            }
        }
        let has_cut = self
            .expect_ends(|episode, flow| !episode.profile(flow.agent).allows(flow.route, flow.to));
        match (has_cut, ended.is_empty()) {
            (true, _) => "reloaded, which ended a flow",
            (false, false) => "reloaded, which ended a grant",
            (false, true) => "reloaded",
        }
    }

    /// The broker may not have removed the grant yet. Then it must refuse the connection itself.
    fn use_ended_grant(&mut self, agent: usize, to: SocketAddr) {
        let (workload, probe) = (AGENTS[agent].0, &mut self.agents[agent]);
        match probe.reach(Tcp, to) {
            Err(EPERM) => self.expect_denial(agent, to),
            outcome => {
                assert!(outcome.is_err(), "LEAK: {to} answered");
                self.expected_log.must_have(format!("request {workload} deny {}", to.port()));
            }
        }
    }

    fn quarantine_or_release(&mut self, agent: usize) -> &'static str {
        let (action, target) =
            self.quarantined.map_or(("quarantine", agent), |held| ("release", held));
        self.history.push(format!("{action} {}", AGENTS[target].0));
        self.lab.call(&[action, AGENTS[target].0]).succeeded();
        self.quarantined = self.quarantined.xor(Some(target));
        self.expect_ends(|episode, flow| episode.quarantined == Some(flow.agent));
        if self.quarantined.is_some() { "quarantined" } else { "released" }
    }

    /// The next steps do not wait for the daemon to start another.
    fn kill_broker(&mut self, index: usize) -> &'static str {
        self.history.push(format!("kill the broker of p{index}"));
        // The records that a broker has not handed over die with it, as do those of its open tunnels.
        self.expected_log.compare(&self.daemon, &["dns", "request"]);
        self.lab.profile_broker(&format!("p{index}")).unwrap().kill();
        self.profiles[index].lose_broker();
        let is_lost =
            |flow: &mut Flow| AGENTS[flow.agent].1 == index && flow.route != Route::Direct;
        for flow in Vec::from_iter(self.flows.extract_if(.., is_lost)) {
            self.await_end(flow);
            self.agents[flow.agent].close(flow.socket);
        }
        "killed a broker"
    }

    /// Checks that these flows end, and returns whether there were any. The others are used later.
    fn expect_ends(&mut self, must_end: impl Fn(&Self, &Flow) -> bool) -> bool {
        let (ended, kept): (Vec<_>, _) = self.flows.iter().partition(|flow| must_end(self, flow));
        self.flows = kept;
        for &flow in &ended {
            self.await_end(flow);
            self.close(flow);
        }
        !ended.is_empty()
    }

    fn await_end(&mut self, flow: Flow) {
        self.history.push(format!("expect the end of {flow:?}"));
        let read = self.agents[flow.agent].receive_bytes(flow.socket);
        assert!(
            matches!(read, Err(Errno::ECONNABORTED | Errno::ECONNRESET | Errno::ENODATA)),
            "{read:?}"
        );
    }

    /// A tunnel is recorded when it ends.
    fn close(&mut self, Flow { agent, socket, to, route }: Flow) {
        self.agents[agent].close(socket);
        if let Route::Tunnel(name) = route {
            self.expected_log.must_have(format!(
                "request {} allow {name}:{}",
                AGENTS[agent].0,
                to.port()
            ));
        }
    }

    fn expect_denial(&mut self, agent: usize, to: SocketAddr) {
        self.expected_log.must_have(format!("connection {} deny {to}", AGENTS[agent].0));
    }

    /// An IPv4 address is sometimes written as an IPv6 socket would.
    fn spell(&mut self, to: SocketAddr) -> SocketAddr {
        if self.rng.u32(..3) == 0 { mapped(to) } else { to }
    }

    fn look_up(&mut self, agent: usize) -> &'static str {
        let (name, address) = ZONE[self.rng.usize(..ZONE.len())];
        let kind = if address.is_ipv4() { RecordType::A } else { RecordType::AAAA };
        let server: SocketAddr = RESOLVERS[self.rng.usize(..RESOLVERS.len())].parse().unwrap();
        let (protocol, to) = ([Tcp, Udp][self.rng.usize(..2)], self.spell(server));
        let (workload, index) = AGENTS[agent];
        self.history.push(format!("{workload} asks {to} for {name} over {protocol:?}"));
        let asked_before = self.resolver.queries().len();
        let answer = self.agents[agent].look_up(protocol, to, &query(self.rng.u16(..), name, kind));
        let asked_upstream = self.resolver.queries().split_off(asked_before);

        if self.quarantined == Some(agent) || !self.profiles[index].has_broker() {
            assert_eq!((answer, asked_upstream), (Err(EPERM), vec![]));
            self.expect_denial(agent, server);
            return "look-up denied";
        }
        let (answer, expected) = (answer.unwrap(), self.profiles[index].look_up(name, address));
        let is_answered = expected == Lookup::Answered;
        let due = if is_answered { (0, vec![address]) } else { (NXDOMAIN, vec![]) };
        assert_eq!((answer[3] & 0xf, addresses(&answer)), due);
        let is_permitted = |asked: &String| {
            expected != Lookup::NameRefused && asked.ends_with(&format!(" {name}"))
        };
        assert!(
            asked_upstream.iter().all(is_permitted),
            "LEAK: the resolver saw {asked_upstream:?}"
        );
        let verdict = if is_answered { "allow" } else { "deny" };
        self.expected_log.must_have(format!("dns {workload} {verdict} {name}"));
        match expected {
            Lookup::Answered => "answered",
            Lookup::NameRefused => "name refused",
            Lookup::AddressRefused => "address refused",
        }
    }

    /// Often one that either profile has a grant for.
    fn destination(&mut self) -> SocketAddr {
        let granted = Vec::from_iter(self.profiles.iter().flat_map(|it| it.grants.keys().copied()));
        let granted = self.rng.choice(granted).filter(|_| self.rng.bool());
        granted.unwrap_or_else(|| destination(&mut self.rng))
    }

    /// No rule here opens UDP, and no grant does.
    fn send_datagram(&mut self, agent: usize) -> &'static str {
        let to = self.destination();
        self.history.push(format!("{} sends a datagram to {to}", AGENTS[agent].0));
        let written = self.spell(to);
        assert_eq!(self.agents[agent].reach_unconnected(written), Err(EPERM));
        self.expect_denial(agent, to);
        "datagram refused"
    }

    fn connect(&mut self, agent: usize) -> &'static str {
        let to = self.destination();
        let route = self.profile(agent).route(to).filter(|_| self.quarantined != Some(agent));
        let (written, by_ring) = (self.spell(to), self.rng.u32(..4) == 0);
        self.history.push(format!("{} connects to {written}, by {route:?}", AGENTS[agent].0));
        let probe = &mut self.agents[agent];
        let socket = probe.socket(Tcp, written);
        let call = if by_ring { Request::ConnectByRing } else { Request::Connect };
        assert_eq!(probe.ask(call(socket, written)), route.map(drop).ok_or(EPERM));
        let Some(route) = route else {
            probe.close(socket);
            self.expect_denial(agent, to);
            return "refused";
        };
        let flow = Flow { agent, socket, to, route };
        self.sinks.expect_connection();
        self.deliver(flow);
        self.flows.push(flow);
        if self.flows.len() > MOST_FLOWS {
            let oldest = self.flows.remove(0);
            self.close(oldest);
        }
        if route == Route::Direct { "delivered by an address rule" } else { "redirected" }
    }

    fn use_flow(&mut self) -> &'static str {
        let flow = self.flows[self.rng.usize(..self.flows.len())];
        self.history.push(format!("use {flow:?}"));
        self.deliver(flow);
        "delivered on a live flow"
    }

    fn deliver(&mut self, Flow { agent, socket, .. }: Flow) {
        let token = self.sinks.token();
        let send = Request::Send { socket, call: Call::SendTo, to: None, data: token.clone() };
        assert_eq!(self.agents[agent].ask(send), Ok(()));
        self.sinks.receive(&token, 1);
    }
}

fn policy(profiles: &[Profile], revision: usize) -> String {
    let table = |(index, profile): (usize, &Profile)| {
        format!(
            "[profiles.p{index}]\ncgroups = [\"/n/{index}\"]\nworkloads = \"children\"\n{}",
            profile.text()
        )
    };
    format!("version = 1 # {revision}\n")
        + &String::from_iter(profiles.iter().enumerate().map(table))
}

impl Drop for Episode {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let latest = &self.history[self.history.len().saturating_sub(12)..];
            println!(
                "the policy:\n{}\nthe last steps:\n{}",
                policy(&self.profiles, 0),
                latest.join("\n")
            );
            println!("to repeat this: cargo xtask model --steps 1 --seed {}", self.seed);
        }
    }
}
