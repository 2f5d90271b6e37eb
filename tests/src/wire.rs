//! What a test and the `probe` binary say to each other: one JSON value a line.
//!
//! Each [`Request`] gets one [`Reply`], and the next is not sent before that.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::Protocol;

/// The result, of the type that the request names, or an errno.
pub type Reply = Result<serde_json::Value, i32>;

/// A socket that a probe holds.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Handle(pub usize);

#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Request {
    /// Returns the probe's process id.
    Identify,
    /// `socket(2)`. Returns a [`Handle`].
    Open {
        domain: i32,
        kind: i32,
        protocol: i32,
    },
    Close(Handle),
    /// Returns the address that was bound.
    Bind(Handle, SocketAddr),
    /// Returns the socket's own address.
    Address(Handle),
    /// Makes a non-blocking socket block.
    Block(Handle),
    Listen(Handle),
    /// Returns a [`Handle`].
    Accept(Handle),
    Connect(Handle, SocketAddr),
    /// `connect` to `AF_UNSPEC`.
    Disconnect(Handle),
    /// Connects through io_uring, with no `connect` call.
    ConnectByRing(Handle, SocketAddr),
    SetOption(Handle, Setting),
    Send {
        socket: Handle,
        call: Call,
        to: Option<SocketAddr>,
        data: String,
    },
    /// Returns the next data, as a string.
    Receive(Handle),
    /// Sends any bytes, to this address or else to the socket's peer.
    SendBytes(Handle, Option<SocketAddr>, Vec<u8>),
    /// Returns the next data, as bytes.
    ReceiveBytes(Handle),
    /// Asks a DNS server for each name's A record over UDP. With a `port`, it connects there as soon
    /// as it has read the answer. Returns a count for each errno, with 0 for success.
    Resolve {
        server: SocketAddr,
        names: Vec<String>,
        port: Option<u16>,
    },
    /// Makes many attempts, each on a new socket. Returns a count for each errno, with 0 for success.
    Flood {
        protocol: Protocol,
        to: SocketAddr,
        times: u32,
    },
    /// Sends a datagram to each port of an address in turn, so that no attempt repeats the last.
    /// Returns how many met `EPERM`.
    Scan {
        to: SocketAddr,
        times: u32,
    },
    /// Sets the process's `comm`.
    Rename(Vec<u8>),
    /// Starts another probe, which answers from then on. Gives that one's process id.
    HandOver(Successor),
}

/// A socket option or a control message.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Setting {
    pub level: i32,
    pub name: i32,
    pub value: Vec<u8>,
}

impl Setting {
    pub fn integer(level: i32, name: i32, value: i32) -> Self {
        Self { level, name, value: value.to_ne_bytes().into() }
    }
}

/// The system call that sends.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Call {
    SendTo,
    /// `sendto` with `MSG_FASTOPEN`, which connects a TCP socket as it sends.
    FastOpen,
    /// `sendmsg`, with any control message.
    SendMsg(Option<Setting>),
    /// `sendmmsg`, with the data as each of two messages.
    SendMmsg,
}

/// How a probe starts the one that takes over from it.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Successor {
    EmptyEnvironment,
    /// A grandchild in a new session, whose parent exits.
    DoubleForked,
}
