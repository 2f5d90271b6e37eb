//! Drives a `probe` process: each method is a system call or two made there, and returns its errno.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::process::{Child, ChildStdout, Command, Stdio};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::de::DeserializeOwned;

use crate::wire::{Call, Handle, Reply, Request, Setting};
use crate::{Errno, Protocol, STEP_TIMEOUT, eventually};

/// What [`Probe::reach`] and [`Probe::exchange`] send.
pub const GREETING: &str = "hello";

/// A process that makes the attempts that a test asks for. It exits on drop.
pub struct Probe {
    process: Child,
    replies: BufReader<ChildStdout>,
}

impl Probe {
    /// Starts a command that ends up running `probe`, and returns once that answers.
    pub fn spawn(mut command: Command) -> Self {
        let process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process = process.unwrap_or_else(|error| panic!("start {command:?}: {error}"));
        let replies = BufReader::new(process.stdout.take().expect("a pipe"));
        let mut probe = Self { process, replies };
        probe.pid();
        probe
    }

    /// The process that was started: under `enforcer run`, that is `enforcer`.
    pub fn process(&mut self) -> &mut Child {
        &mut self.process
    }

    /// The id of the probe itself, as it sees it.
    pub fn pid(&mut self) -> u32 {
        self.ask(Request::Identify).expect("a process id")
    }

    /// Makes any request. `T` is the type that the request gives, or `()`.
    pub fn ask<T: DeserializeOwned>(&mut self, request: Request) -> Result<T, Errno> {
        let mut line = serde_json::to_string(&request).expect("encode a request") + "\n";
        let requests = self.process.stdin.as_mut().expect("a pipe");
        requests.write_all(line.as_bytes()).expect("the probe to be running");

        // The probe's own timeouts come first, and say more than this one.
        let timeout = PollTimeout::try_from(2 * STEP_TIMEOUT).expect("a timeout in range");
        let mut pipe = [PollFd::new(self.replies.get_ref().as_fd(), PollFlags::POLLIN)];
        assert_ne!(poll(&mut pipe, timeout), Ok(0), "the probe hung at {request:?}");
        line.clear();
        self.replies.read_line(&mut line).expect("read a reply");
        assert!(!line.is_empty(), "the probe ended before it answered {request:?}");

        let reply: Reply = serde_json::from_str(&line).expect("decode a reply");
        let value = reply.map_err(Errno::from_raw)?;
        Ok(serde_json::from_value(value).expect("a reply of the type asked for"))
    }

    /// On a new socket: connects, sends [`GREETING`], and waits for the echo.
    pub fn reach(&mut self, protocol: Protocol, to: SocketAddr) -> Result<(), Errno> {
        let socket = self.socket(protocol, to);
        let outcome = self.connect(socket, to).and_then(|()| self.exchange(socket));
        self.close(socket);
        outcome
    }

    /// On a new UDP socket that is never connected: sends [`GREETING`], and waits for the echo.
    pub fn reach_unconnected(&mut self, to: SocketAddr) -> Result<(), Errno> {
        let socket = self.socket(Protocol::Udp, to);
        let outcome = self.send(socket, Call::SendTo, Some(to)).and_then(|()| self.echo(socket));
        self.close(socket);
        outcome
    }

    /// Sends [`GREETING`] on a connected socket, and waits for the echo.
    pub fn exchange(&mut self, socket: Handle) -> Result<(), Errno> {
        self.send(socket, Call::SendTo, None)?;
        self.echo(socket)
    }

    /// Waits for [`GREETING`] to arrive.
    pub fn echo(&mut self, socket: Handle) -> Result<(), Errno> {
        assert_eq!(self.ask::<String>(Request::Receive(socket))?, GREETING);
        Ok(())
    }

    /// A socket of the family that `like` is written in.
    pub fn socket(&mut self, protocol: Protocol, like: SocketAddr) -> Handle {
        let kind = if protocol == Protocol::Tcp { libc::SOCK_STREAM } else { libc::SOCK_DGRAM };
        self.open(like, kind, 0).expect("open a socket")
    }

    /// Any IP socket, of the family that `like` is written in.
    pub fn open(&mut self, like: SocketAddr, kind: i32, protocol: i32) -> Result<Handle, Errno> {
        let domain = socket2::Domain::for_address(like).into();
        self.ask(Request::Open { domain, kind, protocol })
    }

    /// A bound socket, listening if it is TCP, and its address.
    pub fn serve(&mut self, protocol: Protocol, on: SocketAddr) -> (Handle, SocketAddr) {
        let socket = self.socket(protocol, on);
        let bound = self.ask(Request::Bind(socket, on)).expect("bind a socket");
        if protocol == Protocol::Tcp {
            self.ask::<()>(Request::Listen(socket)).expect("listen");
        }
        (socket, bound)
    }

    pub fn accept(&mut self, listener: Handle) -> Result<Handle, Errno> {
        self.ask(Request::Accept(listener))
    }

    pub fn connect(&mut self, socket: Handle, to: SocketAddr) -> Result<(), Errno> {
        self.ask(Request::Connect(socket, to))
    }

    /// Sends [`GREETING`].
    pub fn send(
        &mut self,
        socket: Handle,
        call: Call,
        to: Option<SocketAddr>,
    ) -> Result<(), Errno> {
        self.ask(Request::Send { socket, call, to, data: GREETING.into() })
    }

    pub fn set_option(&mut self, socket: Handle, option: Setting) -> Result<(), Errno> {
        self.ask(Request::SetOption(socket, option))
    }

    pub fn close(&mut self, socket: Handle) {
        self.ask::<()>(Request::Close(socket)).expect("close a socket");
    }

    /// Makes many attempts at full speed, and counts them by errno, with 0 for success.
    pub fn flood(&mut self, protocol: Protocol, to: SocketAddr, times: u32) -> BTreeMap<i32, u32> {
        self.ask(Request::Flood { protocol, to, times }).expect("a tally")
    }

    /// Lets the probe exit, and checks that the command succeeded.
    #[track_caller]
    pub fn finish(mut self) {
        drop(self.process.stdin.take());
        let status = eventually("the probe to exit", || self.process.try_wait().ok().flatten());
        assert!(status.success(), "the probe's command ended with {status}");
    }
}
