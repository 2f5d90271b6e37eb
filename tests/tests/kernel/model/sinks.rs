//! Servers on addresses of every class, which collect the numbered tokens that reach them.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};

use enforcer_tests::address::*;
use enforcer_tests::{Lab, eventually};

pub const PORTS: [u16; 2] = [7001, 7002];
/// On the lab's internet.
pub const REMOTE: [IpAddr; 9] = [
    PUBLIC_V4,
    PUBLIC_V6,
    OTHER_PUBLIC_V4,
    PRIVATE_V4,
    PRIVATE_V6,
    LINK_LOCAL_V4,
    IpAddr::V4(Ipv4Addr::new(100, 64, 0, 5)),
    IpAddr::V4(Ipv4Addr::new(198, 18, 0, 5)),
    IpAddr::V4(Ipv4Addr::new(203, 0, 113, 5)),
];
/// On the lab's host.
pub const LOCAL: [IpAddr; 4] =
    [LOOPBACK_V4, LOOPBACK_V6, HOST_V4, IpAddr::V4(Ipv4Addr::new(192, 175, 48, 79))];
/// NAT sends this to [`BACKEND`], which a policy may treat quite differently.
pub const SERVICE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(10, 96, 0, 1)), PORTS[0]);
pub const BACKEND: SocketAddr = SocketAddr::new(PRIVATE_V4, PORTS[0]);

const TOKEN_BYTES: usize = 8;

pub struct Sinks {
    listeners: Vec<TcpListener>,
    receivers: Vec<UdpSocket>,
    streams: Vec<TcpStream>,
    tokens: u64,
    /// How many copies of each token, and how many connections, have yet to arrive.
    due: BTreeMap<String, usize>,
    connections_due: usize,
}

impl Sinks {
    pub fn new(lab: &Lab) -> Self {
        REMOTE.into_iter().chain([SERVICE.ip()]).for_each(|it| lab.add_remote_address(it));
        LOCAL.into_iter().for_each(|address| lab.add_local_address(address));
        crate::support::nat::dnat(lab, SERVICE, BACKEND);
        let bind = || {
            PORTS.map(|port| {
                let on = (Ipv6Addr::UNSPECIFIED, port);
                let (tcp, udp) = (TcpListener::bind(on).unwrap(), UdpSocket::bind(on).unwrap());
                tcp.set_nonblocking(true).and(udp.set_nonblocking(true)).unwrap();
                (tcp, udp)
            })
        };
        let (listeners, receivers) = bind().into_iter().chain(lab.on_internet(bind)).unzip();
        // A listener returns once its link carries traffic.
        [PUBLIC_V4, PUBLIC_V6].into_iter().for_each(|address| drop(lab.remote(address)));
        let (streams, due) = Default::default();
        Self { listeners, receivers, streams, tokens: 0, due, connections_due: 0 }
    }

    pub fn token(&mut self) -> String {
        self.tokens += 1;
        format!("{:0TOKEN_BYTES$}", self.tokens)
    }

    /// Also reads the far end of a connection that a workload accepted.
    pub fn adopt(&mut self, stream: TcpStream) {
        stream.set_nonblocking(true).unwrap();
        self.streams.push(stream);
    }

    pub fn expect_connection(&mut self) {
        self.connections_due += 1;
    }

    /// The addresses that the open connections came to, the oldest first.
    pub fn connections(&mut self) -> Vec<SocketAddr> {
        self.drain();
        let own = self.streams.iter().map(|stream| stream.local_addr().unwrap());
        own.map(|own| SocketAddr::new(own.ip().to_canonical(), own.port())).collect()
    }

    /// Sends a control from outside, which anything that leaked would precede.
    pub fn flush(&mut self) {
        let (token, control) = (self.token(), UdpSocket::bind("[::]:0").unwrap());
        control.send_to(token.as_bytes(), mapped(SERVICE)).unwrap();
        self.receive(&token, 1);
    }

    /// Waits for these copies of a token. Anything else that arrives, now or later, is a leak.
    #[track_caller]
    pub fn receive(&mut self, token: &str, copies: usize) {
        self.due.insert(token.to_owned(), copies);
        eventually(&format!("the token {token} to arrive"), || {
            self.drain();
            (self.due[token] == 0 && self.connections_due == 0).then_some(())
        });
        self.due.clear();
    }

    pub fn drain(&mut self) {
        while let Some((stream, from)) = self.listeners.iter().find_map(|it| it.accept().ok()) {
            assert!(self.connections_due > 0, "LEAK: a connection from {from} arrived");
            self.connections_due -= 1;
            self.adopt(stream);
        }
        let (mut bytes, mut buffer) = (Vec::new(), [0; 64 * TOKEN_BYTES]);
        while let Some(length) = self.receivers.iter().find_map(|it| it.recv(&mut buffer).ok()) {
            bytes.extend(&buffer[..length]);
        }
        self.streams.retain_mut(|stream| match stream.read(&mut buffer) {
            Ok(length) => {
                bytes.extend(&buffer[..length]);
                length > 0
            }
            Err(error) => error.kind() == ErrorKind::WouldBlock,
        });
        for token in bytes.chunks(TOKEN_BYTES).map(String::from_utf8_lossy) {
            let due = self.due.get_mut(&*token).filter(|copies| **copies > 0);
            *due.unwrap_or_else(|| panic!("LEAK: the token {token} arrived")) -= 1;
        }
    }
}
