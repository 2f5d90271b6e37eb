//! An echo server on one TCP and UDP port, which remembers all that reached it.
//!
//! To show that nothing arrived, the listener sends itself a control message after the attempts.
//! Whatever has not arrived before that message was never sent, so no test has to sleep.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::address::wildcard;
use crate::{Protocol, STEP_TIMEOUT, eventually};

const CONTROL: &str = "the lab's own control";

/// What reached a listener, in order.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Received {
    /// The bytes of each connection. One that sent nothing is an empty string.
    pub tcp: Vec<String>,
    /// Each datagram.
    pub udp: Vec<String>,
}

impl Received {
    pub fn is_empty(&self) -> bool {
        self.tcp.is_empty() && self.udp.is_empty()
    }

    pub fn over(&self, protocol: Protocol) -> &[String] {
        match protocol {
            Protocol::Tcp => &self.tcp,
            Protocol::Udp => &self.udp,
        }
    }
}

/// A server in the lab, outside all enforcement. It stops on drop.
pub struct Listener {
    address: SocketAddr,
    received: Arc<Mutex<Received>>,
    stop: PipeWriter,
    server: Option<JoinHandle<()>>,
}

impl Listener {
    pub(crate) fn serve(sockets: Sockets) -> Self {
        let address = sockets.tcp.local_addr().expect("a bound socket");
        let received = Arc::default();
        let (stopped, stop) = io::pipe().expect("make a pipe");
        let log = Arc::clone(&received);
        let server = Some(thread::spawn(move || sockets.echo(&log, &stopped)));
        let listener = Self { address, received, stop, server };
        // A new address or link takes a moment to carry traffic.
        listener.udp_control();
        listener
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Everything that has arrived so far. It panics unless a control gets through on both
    /// protocols, so an empty answer is not the work of a broken lab.
    pub fn received(&self) -> Received {
        self.tcp_control().expect("deliver the control over TCP");
        self.udp_control();
        let mut received = self.received.lock().expect("a live listener").clone();
        received.tcp.retain(|data| data != CONTROL);
        received.udp.retain(|data| data != CONTROL);
        received
    }

    fn tcp_control(&self) -> io::Result<()> {
        let mut stream = TcpStream::connect_timeout(&self.address, STEP_TIMEOUT)?;
        stream.set_read_timeout(Some(STEP_TIMEOUT))?;
        stream.write_all(CONTROL.as_bytes())?;
        stream.read_exact(&mut [0; CONTROL.len()])
    }

    fn udp_control(&self) {
        eventually("the control to be delivered over UDP", || {
            let socket = UdpSocket::bind((wildcard(self.address.ip()), 0)).ok()?;
            socket.set_read_timeout(Some(Duration::from_millis(250))).ok()?;
            socket.send_to(CONTROL.as_bytes(), self.address).ok()?;
            socket.recv(&mut [0; CONTROL.len()]).ok()
        });
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let (Ok(()), Some(server)) = (self.stop.write_all(b"."), self.server.take()) {
            // A panic in the server has been printed, and has failed the next control.
            let _ = server.join();
        }
    }
}

/// The sockets of a listener, made separately so that they can be made in either namespace.
pub(crate) struct Sockets {
    tcp: TcpListener,
    udp: UdpSocket,
}

impl Sockets {
    pub fn bind(endpoint: SocketAddr) -> Self {
        let attempt = || {
            let tcp = TcpListener::bind(endpoint)?;
            let udp = UdpSocket::bind(tcp.local_addr()?)?;
            tcp.set_nonblocking(true)?;
            udp.set_nonblocking(true)?;
            io::Result::Ok(Self { tcp, udp })
        };
        // A port that is free for TCP may be taken for UDP.
        attempt().or_else(|_| attempt()).unwrap_or_else(|error| panic!("bind {endpoint}: {error}"))
    }

    /// One thread serves the connections in order of arrival, so a control message is seen after
    /// everything that was sent before it.
    fn echo(&self, received: &Mutex<Received>, stopped: &PipeReader) {
        let mut open: Vec<(usize, TcpStream)> = Vec::new();
        let mut buffer = vec![0; 1 << 16];
        while self.wait(&open, stopped) {
            let mut received = received.lock().expect("a live test");
            while let Ok((stream, _)) = self.tcp.accept() {
                stream.set_nonblocking(true).expect("make a connection non-blocking");
                open.push((received.tcp.len(), stream));
                received.tcp.push(String::new());
            }
            // An echo may fail, as its client may have gone. What arrived is kept all the same.
            open.retain_mut(|(index, stream)| match stream.read(&mut buffer) {
                Ok(length) => {
                    received.tcp[*index] += &String::from_utf8_lossy(&buffer[..length]);
                    let _ = stream.write_all(&buffer[..length]);
                    length > 0
                }
                Err(error) => error.kind() == io::ErrorKind::WouldBlock,
            });
            while let Ok((length, peer)) = self.udp.recv_from(&mut buffer) {
                received.udp.push(String::from_utf8_lossy(&buffer[..length]).into_owned());
                let _ = self.udp.send_to(&buffer[..length], peer);
            }
        }
    }

    /// Blocks until there is work, or returns false when it is time to stop.
    fn wait(&self, open: &[(usize, TcpStream)], stopped: &PipeReader) -> bool {
        let mut watched: Vec<PollFd> = [stopped.as_fd(), self.tcp.as_fd(), self.udp.as_fd()]
            .into_iter()
            .chain(open.iter().map(|(_, stream)| stream.as_fd()))
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .collect();
        // An interrupted wait costs only an idle round.
        let _ = poll(&mut watched, PollTimeout::NONE);
        watched[0].any() != Some(true)
    }
}
