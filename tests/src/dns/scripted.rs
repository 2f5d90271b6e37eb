//! A DNS server that answers from a [`Zone`], and keeps the exact bytes of each answer.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use hickory_proto::op::Message;
use socket2::SockRef;

use super::{CONTROL, NameServer, Zone, control, framed};
use crate::{Lab, Protocol, STEP_TIMEOUT};

pub struct Scripted {
    tcp: Arc<TcpListener>,
    udp: Arc<UdpSocket>,
    state: Shared,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    zone: Zone,
    queries: Vec<String>,
    answers: Vec<(Protocol, Vec<u8>)>,
}

impl Scripted {
    /// Starts it with an empty zone.
    pub fn start(lab: &Lab, address: SocketAddr) -> Self {
        let (tcp, udp) = Self::sockets(lab, address);
        let server = Self { tcp: tcp.into(), udp: udp.into(), state: Shared::default() };
        let (tcp, state) = (Arc::clone(&server.tcp), server.state.clone());
        thread::spawn(move || {
            for stream in tcp.incoming().map_while(Result::ok) {
                let state = state.clone();
                // It ends with an error when the client hangs up.
                thread::spawn(move || state.converse(stream));
            }
        });
        let (udp, state) = (Arc::clone(&server.udp), server.state.clone());
        thread::spawn(move || {
            let mut query = [0; 4096];
            while let Ok((length @ 1.., client)) = udp.recv_from(&mut query) {
                for message in state.answer(&query[..length], Protocol::Udp) {
                    // The client may have gone.
                    let _ = udp.send_to(&message, client);
                }
            }
        });
        control(address);
        server
    }

    /// A server's sockets, for a test that answers by hand, a packet at a time.
    pub fn sockets(lab: &Lab, address: SocketAddr) -> (TcpListener, UdpSocket) {
        lab.add_remote_address(address.ip());
        let bound = lab.on_internet(|| {
            io::Result::Ok((TcpListener::bind(address)?, UdpSocket::bind(address)?))
        });
        bound.unwrap_or_else(|error| panic!("bind {address}: {error}"))
    }

    /// Each answer that it has sent, and how.
    pub fn answers(&self) -> Vec<(Protocol, Vec<u8>)> {
        self.state.lock().answers.clone()
    }
}

impl NameServer for Scripted {
    fn address(&self) -> SocketAddr {
        self.udp.local_addr().expect("a bound socket")
    }

    fn publish(&mut self, zone: Zone) {
        self.state.lock().zone = zone;
    }

    fn queries(&self) -> Vec<String> {
        control(self.address());
        self.state.lock().queries.clone()
    }
}

impl Drop for Scripted {
    fn drop(&mut self) {
        // This wakes the threads, even though an unconnected socket reports an error.
        for socket in [SockRef::from(&*self.tcp), SockRef::from(&*self.udp)] {
            let _ = socket.shutdown(std::net::Shutdown::Read);
        }
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("a live DNS server")
    }

    fn converse(&self, mut stream: TcpStream) -> io::Result<()> {
        stream.set_read_timeout(Some(STEP_TIMEOUT))?;
        stream.set_nodelay(true)?;
        loop {
            let mut length = [0; 2];
            stream.read_exact(&mut length)?;
            let mut query = vec![0; u16::from_be_bytes(length).into()];
            stream.read_exact(&mut query)?;
            for message in self.answer(&query, Protocol::Tcp) {
                stream.write_all(&framed(&message))?;
            }
        }
    }

    fn answer(&self, query: &[u8], protocol: Protocol) -> Vec<Vec<u8>> {
        let mut state = self.lock();
        let answer = state.zone.answer(query, protocol);
        let question = &Message::from_vec(query).expect("a well-formed query").queries[0];
        let labels: Vec<_> = question.name.iter().map(String::from_utf8_lossy).collect();
        let name = labels.join(".");
        if name != CONTROL {
            state.queries.push(format!("{} {name}", question.query_type));
            state.answers.push((protocol, answer.clone()));
        }
        state.zone.messages(answer)
    }
}
