//! The steps of an episode. Each acts on the real kernel, and checks what came of it.

use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;

use enforcer_tests::Protocol::{Tcp, Udp};
use enforcer_tests::address::{HOST_V4, HOST_V6, LOOPBACK_V4, LOOPBACK_V6, mapped};
use enforcer_tests::wire::{Call, Handle, Request, Setting};
use enforcer_tests::{EPERM, Errno, Lab, Probe, Protocol};
use socket2::{Domain, Socket, Type};

use super::controller::Controller;
use super::draw::Draw;
use super::expected::{Attempt, Expected};
use super::sinks::{LOCAL, REMOTE, SERVICE, Sinks};

const MOST_FLOWS: usize = 16;

/// A connected socket that an agent keeps.
struct Flow {
    agent: usize,
    socket: Handle,
    attempt: Attempt,
    /// An IPv6 socket with an IPv4 peer.
    is_mapped: bool,
    /// The token in its corked datagram.
    corked: Option<String>,
}

pub struct Episode {
    seed: u64,
    draw: Draw,
    expected: Expected,
    agents: Vec<Probe>,
    flows: Vec<Flow>,
    /// The unconnected UDP socket that each agent uses again and again.
    senders: Vec<Handle>,
    sinks: Sinks,
    controller: Controller,
    /// For a failure to print.
    history: Vec<String>,
    policy: String,
    lab: Lab,
}

impl Episode {
    pub fn begin(seed: u64) -> Self {
        let (lab, mut draw) = (Lab::new(), Draw::new(seed));
        let sinks = Sinks::new(&lab);
        let home = |path: &String| lab.probe_in(&lab.cgroup_root().child(path));
        let mut agents: Vec<_> = draw.homes.iter().map(home).collect();
        let senders = agents.iter_mut().map(|it| it.socket(Udp, mapped(SERVICE))).collect();
        let (policy, aborts) = (draw.policy(), seed.is_multiple_of(2));
        let mut expected = Expected::default();
        expected.host = if aborts { LOCAL.into() } else { REMOTE.into() };
        expected.load(&policy);
        let controller = Controller::start(&lab, &policy, aborts);
        let (flows, history) = Default::default();
        Self {
            seed,
            draw,
            expected,
            agents,
            flows,
            senders,
            sinks,
            controller,
            history,
            policy,
            lab,
        }
    }

    /// Takes one step, and says what came of it.
    pub fn step(&mut self) -> &'static str {
        let outcome = match self.draw.rng.u32(..100) {
            0..4 => self.reload(),
            4 => self.quarantine_or_release(),
            5..10 => self.accept(),
            10..14 => self.use_own_loopback(),
            14..30 => self.send_unconnected(),
            30..65 if !self.flows.is_empty() => self.use_flow(),
            _ => self.connect(),
        };
        self.sinks.drain();
        outcome
    }

    pub fn finish(mut self) {
        std::mem::take(&mut self.flows).into_iter().for_each(|flow| self.close(&flow));
        self.sinks.flush();
        let log = self.controller.stop();
        std::mem::take(&mut self.expected).compare(&log);
    }

    fn note(&mut self, what: String) {
        self.history.push(what);
    }

    fn attempt(&mut self, protocol: Protocol) -> (usize, Attempt) {
        let agent = self.draw.rng.usize(..self.agents.len());
        let (home, to) = (self.draw.homes[agent].clone().into(), self.draw.destination());
        (agent, Attempt { home, protocol, to, accepted: false, receiver: None })
    }

    fn reload(&mut self) -> &'static str {
        let policy = self.draw.policy();
        self.load(policy);
        "reloaded"
    }

    fn load(&mut self, policy: String) {
        self.policy = policy;
        self.note("reload".into());
        self.controller.reload(&self.lab, &self.policy);
        self.expected.load(&self.policy);
        self.after_change();
    }

    fn quarantine_or_release(&mut self) -> &'static str {
        if let Some(held) = self.expected.quarantined.pop_first() {
            self.note(format!("release {held:?}"));
            self.controller.tell(&self.lab, "release", &held);
            // A release lets the daemon finish a change, and only a reload says when it has.
            self.flows.iter().for_each(|flow| _ = self.expected.packet(&flow.attempt));
            self.load(self.policy.clone() + "#\n");
            return "released";
        }
        let home = PathBuf::from(self.draw.pick(&self.draw.homes.clone()));
        let workloads = self.expected.workloads(&home);
        if workloads.is_empty() {
            return self.reload();
        }
        let workload = self.draw.pick(&workloads);
        self.note(format!("quarantine {workload:?}"));
        self.controller.tell(&self.lab, "quarantine", &workload);
        self.expected.quarantined.insert(workload);
        self.after_change();
        "quarantined"
    }

    /// Where flows can be aborted, each denied one must have been. The rest are used later.
    fn after_change(&mut self) {
        for flow in std::mem::take(&mut self.flows) {
            // A UDP port on loopback could be the workload's own by the next datagram.
            let may_be_own = flow.attempt.protocol == Udp && flow.attempt.to.ip().is_loopback();
            let receiver = may_be_own.then(|| flow.attempt.home.clone());
            let is_left = self.expected.passes(&Attempt { receiver, ..flow.attempt.clone() });
            if self.expected.packet(&flow.attempt) || is_left || !self.controller.aborts {
                self.flows.push(flow);
                continue;
            }
            self.note(format!("expect an abort of {:?}", flow.attempt));
            let read = self.agents[flow.agent].ask::<String>(Request::Receive(flow.socket));
            assert_eq!(read, Err(Errno::ECONNABORTED));
            self.close(&flow);
        }
    }

    fn connect(&mut self) -> &'static str {
        let protocol = self.draw.pick(&Protocol::BOTH);
        let (agent, attempt) = self.attempt(protocol);
        let is_mapped = attempt.to.is_ipv4() && self.draw.one_in(3);
        let to = if is_mapped { mapped(attempt.to) } else { attempt.to };
        let (token, way) = (self.sinks.token(), self.draw.rng.u32(..4));
        self.note(format!("connect to {to} in way {way} with {token}: {attempt:?}"));
        let probe = &mut self.agents[agent];
        let socket = probe.socket(protocol, to);
        let send = |call, to| Request::Send { socket, call, to, data: token.clone() };
        let outcome = match (way, protocol) {
            (0, Tcp) => probe.ask::<()>(send(Call::FastOpen, Some(to))),
            (1, _) => probe
                .ask(Request::ConnectByRing(socket, to))
                .and_then(|()| probe.ask(send(Call::SendTo, None))),
            _ => probe.connect(socket, to).and_then(|()| probe.ask(send(Call::SendTo, None))),
        };
        let passes = self.expected.call(&attempt);
        if passes && protocol == Tcp {
            self.sinks.expect_connection();
        }
        let result = self.check_call(outcome, passes, &token, 1);
        let flow = Flow { agent, socket, attempt, is_mapped, corked: None };
        if passes {
            self.keep(flow)
        } else {
            self.close(&flow)
        }
        result
    }

    #[track_caller]
    fn check_call(
        &mut self,
        outcome: Result<(), Errno>,
        passes: bool,
        token: &str,
        copies: usize,
    ) -> &'static str {
        assert_eq!(outcome, if passes { Ok(()) } else { Err(EPERM) });
        if !passes {
            return "refused";
        }
        self.sinks.receive(token, copies);
        "delivered"
    }

    fn keep(&mut self, flow: Flow) {
        self.expected.packet(&flow.attempt);
        self.flows.push(flow);
        if self.flows.len() > MOST_FLOWS {
            let oldest = self.flows.remove(0);
            self.close(&oldest);
        }
    }

    /// With a reset, so that nothing is sent again later.
    fn close(&mut self, flow: &Flow) {
        let value = [1_i32, 0].map(i32::to_ne_bytes).concat();
        let at_once = Setting { level: libc::SOL_SOCKET, name: libc::SO_LINGER, value };
        self.agents[flow.agent].set_option(flow.socket, at_once).unwrap();
        self.agents[flow.agent].close(flow.socket);
    }

    fn way_to_send(&mut self, to: SocketAddr) -> (Call, usize) {
        let control = match to.ip().to_canonical().is_ipv4() {
            true => Setting::integer(libc::IPPROTO_IP, libc::IP_TTL, 32),
            false => Setting::integer(libc::IPPROTO_IPV6, libc::IPV6_HOPLIMIT, 32),
        };
        let ways = [
            (Call::SendTo, 1),
            (Call::SendMsg(None), 1),
            (Call::SendMsg(Some(control)), 1),
            (Call::SendMmsg, 2),
        ];
        self.draw.pick(&ways)
    }

    fn send_unconnected(&mut self) -> &'static str {
        let (agent, attempt) = self.attempt(Udp);
        if self.draw.one_in(2) {
            return self.send_to(agent, self.senders[agent], &attempt, mapped(attempt.to));
        }
        let socket = self.agents[agent].socket(Udp, attempt.to);
        let result = self.send_to(agent, socket, &attempt, attempt.to);
        self.agents[agent].close(socket);
        result
    }

    fn send_to(
        &mut self,
        agent: usize,
        socket: Handle,
        attempt: &Attempt,
        to: SocketAddr,
    ) -> &'static str {
        let ((call, copies), token) = (self.way_to_send(to), self.sinks.token());
        self.note(format!("{call:?} to {to} with {token}: {attempt:?}"));
        let outcome = self.agents[agent].ask(Request::Send {
            socket,
            call,
            to: Some(to),
            data: token.clone(),
        });
        // A call with two messages ends at the first that is denied.
        let passes = (0..copies).all(|_| self.expected.call(attempt));
        self.check_call(outcome, passes, &token, copies)
    }

    fn use_flow(&mut self) -> &'static str {
        let mut flow = self.flows.remove(self.draw.rng.usize(..self.flows.len()));
        self.note(format!("use {:?}, corked {:?}", flow.attempt, flow.corked));
        let passes = self.expected.packet(&flow.attempt);
        // NAT hides where such a socket's datagram was meant for, so the first may be refused.
        let can_retarget = flow.attempt.protocol == Udp && flow.attempt.to != SERVICE;
        let mut copies = 1;
        let (token, sent) = match (flow.corked.take(), self.other_destination(&flow)) {
            (Some(token), other) => {
                let sent = flow.attempt.clone();
                if let Some(other) = other.filter(|_| can_retarget) {
                    self.reconnect(&mut flow, other);
                }
                self.cork(&flow, false);
                (token, sent)
            }
            (None, Some(other)) if can_retarget && passes && self.draw.one_in(4) => {
                let to = if flow.is_mapped { mapped(other.to) } else { other.to };
                let result = self.send_to(flow.agent, flow.socket, &other, to);
                self.keep(flow);
                return result;
            }
            (None, _) => {
                let (mut call, token) = (Call::SendTo, self.sinks.token());
                if can_retarget && self.draw.one_in(3) {
                    self.cork(&flow, true);
                    flow.corked = Some(token.clone());
                } else if flow.attempt.protocol == Udp {
                    (call, copies) = self.way_to_send(flow.attempt.to);
                }
                let send =
                    Request::Send { socket: flow.socket, call, to: None, data: token.clone() };
                let outcome = self.agents[flow.agent].ask::<()>(send);
                // TCP takes the data, and learns nothing of what happens to it.
                let is_taken = passes || flow.attempt.protocol == Tcp || flow.corked.is_some();
                assert_eq!(outcome, if is_taken { Ok(()) } else { Err(EPERM) });
                if flow.corked.is_some() {
                    self.keep(flow);
                    return "corked";
                }
                (token, flow.attempt.clone())
            }
        };
        if passes {
            self.sinks.receive(&token, copies);
            self.keep(flow);
            return "delivered on a live flow";
        }
        self.expected.dropped(&sent);
        self.sinks.drain();
        if flow.attempt.protocol == Tcp {
            self.close(&flow)
        } else {
            self.keep(flow)
        }
        "stopped by the backstop"
    }

    /// Somewhere else that the same socket could go.
    fn other_destination(&mut self, flow: &Flow) -> Option<Attempt> {
        let (to, now) = (self.draw.destination(), flow.attempt.to);
        // A connected socket keeps its source address, which must be able to get there.
        let is_alike = |a: SocketAddr| (a.is_ipv4(), LOCAL.contains(&a.ip()));
        let fits = to != now && to != SERVICE && is_alike(to) == is_alike(now);
        fits.then(|| Attempt { to, ..flow.attempt.clone() })
    }

    fn reconnect(&mut self, flow: &mut Flow, other: Attempt) {
        self.note(format!("connect again, to {}", other.to));
        let to = if flow.is_mapped { mapped(other.to) } else { other.to };
        let outcome = self.agents[flow.agent].connect(flow.socket, to);
        let passes = self.expected.call(&other);
        assert_eq!(outcome, if passes { Ok(()) } else { Err(EPERM) });
        if passes {
            flow.attempt = other;
        }
    }

    fn cork(&mut self, flow: &Flow, on: bool) {
        let option = Setting::integer(libc::IPPROTO_UDP, libc::UDP_CORK, on.into());
        self.agents[flow.agent].set_option(flow.socket, option).unwrap();
    }

    /// A client on the internet calls a listener of an agent.
    fn accept(&mut self) -> &'static str {
        let (agent, attempt) = self.attempt(Tcp);
        let from = if REMOTE.contains(&attempt.to.ip()) { attempt.to.ip() } else { REMOTE[0] };
        let on = SocketAddr::new(if from.is_ipv4() { HOST_V4 } else { HOST_V6 }, 0);
        let (listener, address) = self.agents[agent].serve(Tcp, on);
        let client = self.lab.on_internet(|| {
            let client = Socket::new(Domain::for_address(on), Type::STREAM.nonblocking(), None);
            client.and_then(|it| it.bind(&SocketAddr::new(from, 0).into()).map(|()| it)).unwrap()
        });
        let to = client.local_addr().unwrap().as_socket().unwrap();
        let accepted = !self.expected.workloads(&attempt.home).is_empty();
        let attempt = Attempt { to, accepted, ..attempt };
        self.note(format!("accept {attempt:?}"));
        let _ = client.connect(&address.into());
        let passes = self.expected.packet(&attempt);
        if passes {
            let socket = self.agents[agent].accept(listener).expect("a connection");
            self.sinks.adopt(TcpStream::from(client));
            self.keep(Flow { agent, socket, attempt, is_mapped: false, corked: None });
        } else {
            // A whole later exchange crosses the same link, so an answer would be here by now.
            self.sinks.expect_connection();
            let _control = TcpStream::connect(SERVICE).unwrap();
            self.sinks.receive("", 0);
            assert!(client.peer_addr().is_err(), "LEAK: the handshake was answered");
        }
        self.agents[agent].close(listener);
        if passes { "accepted" } else { "left unanswered" }
    }

    /// One agent sends to a loopback socket of itself or of another.
    fn use_own_loopback(&mut self) -> &'static str {
        // Past four nested anchors, some have no place to note who owns a socket.
        if self.draw.selectable.len() > 4 {
            return self.connect();
        }
        let (agent, attempt) = self.attempt(Udp);
        let owner =
            if self.draw.one_in(2) { agent } else { self.draw.rng.usize(..self.agents.len()) };
        let on = SocketAddr::new(self.draw.pick(&[LOOPBACK_V4, LOOPBACK_V6]), 0);
        let (server, to) = self.agents[owner].serve(Udp, on);
        let attempt =
            Attempt { to, receiver: Some(self.draw.homes[owner].clone().into()), ..attempt };
        self.note(format!("send on loopback {attempt:?}"));
        let socket = self.agents[agent].socket(Udp, to);
        let passes = self.expected.call(&attempt);
        let outcome = self.agents[agent].send(socket, Call::SendTo, Some(to));
        assert_eq!(outcome, if passes { Ok(()) } else { Err(EPERM) });
        if passes {
            assert_eq!(self.agents[owner].echo(server), Ok(()));
        }
        self.agents[agent].close(socket);
        self.agents[owner].close(server);
        if passes { "delivered on loopback" } else { "refused" }
    }
}

impl Drop for Episode {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let latest = &self.history[self.history.len().saturating_sub(12)..];
            println!("the policy:\n{}\nthe last steps:\n{}", self.policy, latest.join("\n"));
            println!("expected: {}", self.expected.summary());
            println!("{}", self.lab.call(&["status"]).stdout);
            println!("to repeat this: cargo xtask model --steps 1 --seed {}", self.seed);
        }
    }
}
