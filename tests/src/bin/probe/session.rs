//! The sockets that a probe holds, and what each request does with them. No call blocks for ever.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::process::{self, Command, Stdio};

use enforcer_tests::wire::{Call, Handle, Request, Successor};
use enforcer_tests::{GREETING, Protocol};
use serde_json::{Value, json};
use socket2::{Domain, Socket, Type};

use crate::calls::{self, errno, with_timeouts};
use crate::resolve::resolve;

pub const ITSELF: &str = "/proc/self/exe";

#[derive(Default)]
pub struct Session {
    sockets: BTreeMap<usize, Socket>,
    opened: usize,
}

impl Session {
    pub fn perform(&mut self, request: Request) -> io::Result<Value> {
        Ok(match request {
            Request::Identify => json!(process::id()),
            Request::Open { domain, kind, protocol } => {
                json!(self.keep(Socket::new(domain.into(), kind.into(), Some(protocol.into()))?)?)
            }
            Request::Close(socket) => json!(self.sockets.remove(&socket.0).map(drop)),
            Request::Bind(socket, address) => {
                self.get(socket)?.bind(&address.into())?;
                self.perform(Request::Address(socket))?
            }
            Request::Address(socket) => json!(self.get(socket)?.local_addr()?.as_socket()),
            Request::Block(socket) => json!(self.get(socket)?.set_nonblocking(false)?),
            Request::Listen(socket) => json!(self.get(socket)?.listen(128)?),
            Request::Accept(socket) => json!(self.keep(self.get(socket)?.accept()?.0)?),
            Request::Connect(socket, to) => json!(self.get(socket)?.connect(&to.into())?),
            Request::Disconnect(socket) => json!(calls::disconnect(self.get(socket)?)?),
            Request::ConnectByRing(socket, to) => {
                json!(calls::connect_by_ring(self.get(socket)?, &to.into())?)
            }
            Request::SetOption(socket, option) => {
                json!(calls::set_option(self.get(socket)?, &option)?)
            }
            Request::Send { socket, call, to, data } => {
                json!(calls::send(self.get(socket)?, &call, to, data.as_bytes())?)
            }
            Request::Receive(socket) => json!(String::from_utf8_lossy(&self.receive(socket)?)),
            Request::SendBytes(socket, to, data) => {
                json!(calls::send(self.get(socket)?, &Call::SendTo, to, &data)?)
            }
            Request::ReceiveBytes(socket) => json!(self.receive(socket)?),
            Request::Resolve { server, names, port } => json!(resolve(server, &names, port)?),
            Request::Flood { protocol, to, times } => {
                let mut tally = BTreeMap::<i32, u32>::new();
                for _ in 0..times {
                    let outcome = attempt(protocol, to).map_or_else(|error| errno(&error), |()| 0);
                    *tally.entry(outcome).or_default() += 1;
                }
                json!(tally)
            }
            Request::Scan { to, times } => {
                let socket =
                    Socket::new(socket2::Domain::for_address(to), socket2::Type::DGRAM, None)?;
                let send = |port| socket.send_to(&[], &SocketAddr::new(to.ip(), port).into());
                let outcomes = (1..=u16::MAX).cycle().take(times as usize).map(send);
                json!(
                    outcomes
                        .filter(|sent| sent
                            .as_ref()
                            .is_err_and(|error| errno(error) == libc::EPERM))
                        .count()
                )
            }
            Request::Rename(name) => json!(nix::sys::prctl::set_name(&CString::new(name)?)?),
            Request::HandOver(_) => unreachable!("a hand-over ends the session"),
        })
    }

    fn receive(&self, socket: Handle) -> io::Result<Vec<u8>> {
        let mut buffer = vec![0; 1 << 16];
        let length = self.get(socket)?.read(&mut buffer)?;
        buffer.truncate(length);
        Ok(buffer)
    }

    fn keep(&mut self, socket: Socket) -> io::Result<Handle> {
        self.opened += 1;
        self.sockets.insert(self.opened, with_timeouts(socket)?);
        Ok(Handle(self.opened))
    }

    fn get(&self, socket: Handle) -> io::Result<&Socket> {
        self.sockets.get(&socket.0).ok_or(io::Error::from_raw_os_error(libc::EBADF))
    }
}

/// Connects a new socket and sends the greeting, without waiting for an answer.
pub fn attempt(protocol: Protocol, to: SocketAddr) -> io::Result<()> {
    let kind = if protocol == Protocol::Tcp { Type::STREAM } else { Type::DGRAM };
    let socket = with_timeouts(Socket::new(Domain::for_address(to), kind, None)?)?;
    socket.connect(&to.into())?;
    socket.send(GREETING.as_bytes()).map(drop)
}

/// Returns the standard streams to another probe, and stays alive for as long as that one does.
pub fn hand_over(successor: Successor) -> anyhow::Result<()> {
    let mut command = Command::new(ITSELF);
    match successor {
        Successor::EmptyEnvironment => command.arg("inherit").env_clear(),
        Successor::DoubleForked => command.arg("detach"),
    };
    // An orphan cannot be waited for, but the end of its standard error can.
    let output = command.stdin(Stdio::inherit()).stdout(Stdio::inherit()).output()?;
    anyhow::ensure!(output.stderr.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
