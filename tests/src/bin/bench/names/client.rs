//! The process that makes the load by name. It checks every answer, since a broken proxy would look fast.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{IpAddr, TcpStream, UdpSocket};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use enforcer_tests::address::PUBLIC_V4;
use enforcer_tests::broker::client_hello;
use enforcer_tests::dns::{RecordType, addresses, query};
use enforcer_tests::{STEP_TIMEOUT, client_config};
use rustls::{ClientConnection, StreamOwned};
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};

use super::site::{self, API, DOWNLOAD, DOWNLOAD_BYTES, MESSAGE_BYTES, TUNNELLED, now};
use crate::figures::quantile;

/// How many new tunnels are opened side by side.
const AT_ONCE: usize = 8;
/// Just within what one workload may open at once.
pub const HELD: usize = 500;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Load {
    Tunnel,
    Bulk,
    RoundTrip,
    Request,
    Event,
    LookUp,
    /// Opens tunnels, and leaves them open.
    Hold,
}

impl Load {
    pub const ALL: [Self; 6] =
        [Self::Tunnel, Self::Bulk, Self::RoundTrip, Self::Request, Self::Event, Self::LookUp];

    /// How many of them, or how many GiB, a round has.
    pub fn count(self) -> f64 {
        match self {
            Self::Tunnel | Self::Request => 160.0,
            Self::Bulk => DOWNLOAD_BYTES as f64 / f64::from(1 << 30),
            Self::RoundTrip | Self::LookUp => 500.0,
            Self::Event => site::EVENTS as f64,
            Self::Hold => HELD as f64,
        }
    }
}

/// How the client reaches the sites.
#[derive(Deserialize, Serialize)]
pub struct Route {
    pub address: IpAddr,
    pub resolver: IpAddr,
    pub authority: PathBuf,
    pub key: String,
}

struct Client {
    route: Route,
    hello: Vec<u8>,
    lasting: TcpStream,
    api: BufReader<StreamOwned<ClientConnection, TcpStream>>,
    held: Vec<TcpStream>,
    buffer: Vec<u8>,
}

/// Answers each load with the median and the 99th percentile of its times, in seconds.
pub fn serve(route: Route) -> Result<()> {
    // The kernel redirects an address once the broker has given it out.
    for name in [TUNNELLED, API] {
        look_up(route.resolver, &question(name))?;
    }
    let hello = client_hello(TUNNELLED);
    let lasting = tunnels(&route, &hello, site::LASTING, 1)?.remove(0);
    let session = ClientConnection::new(client_config(&route.authority).into(), API.try_into()?)?;
    let api = TcpStream::connect((route.address, site::HTTPS))?;
    for stream in [&lasting, &api] {
        stream.set_nodelay(true).and(stream.set_read_timeout(Some(STEP_TIMEOUT)))?;
    }
    let (api, buffer) = (BufReader::new(StreamOwned::new(session, api)), vec![0; 256 << 10]);
    let mut client = Client { route, hello, lasting, api, held: Vec::new(), buffer };
    crate::worker::answer_each(|load: Load| {
        let mut times = client.times(load).with_context(|| format!("{load:?}"))?;
        Ok([0.5, 0.99].map(|share| quantile(&mut times, share)))
    })
}

impl Client {
    fn times(&mut self, load: Load) -> Result<Vec<f64>> {
        let count = load.count() as usize;
        let all = |time: f64| vec![time / load.count()];
        match load {
            Load::Tunnel => {
                let some = || tunnels(&self.route, &self.hello, site::BRIEF, AT_ONCE).map(drop);
                Ok(all(timed(count / AT_ONCE, some)?.iter().sum()))
            }
            Load::Hold => timed(count, || {
                tunnels(&self.route, &self.hello, site::IDLE, 1).map(|new| self.held.extend(new))
            }),
            Load::Bulk => {
                self.lasting.write_all(&DOWNLOAD)?;
                let pieces = DOWNLOAD_BYTES / self.buffer.len();
                Ok(all(timed(pieces, || Ok(self.lasting.read_exact(&mut self.buffer)?))?
                    .iter()
                    .sum()))
            }
            Load::RoundTrip => timed(count, || {
                let mut message = [0; MESSAGE_BYTES];
                self.lasting.write_all(&message)?;
                Ok(self.lasting.read_exact(&mut message)?)
            }),
            Load::Request => timed(count, || self.get("/", "ok\n").map(drop)),
            Load::Event => {
                let delays = self.get("/events", "0\r\n")?;
                ensure!(delays.len() == count && self.api.read_line(&mut String::new())? == 2);
                Ok(delays)
            }
            Load::LookUp => {
                let asked = question(TUNNELLED);
                timed(count, || look_up(self.route.resolver, &asked))
            }
        }
    }

    /// Reads the answer up to the line `last`, and gives how long each of its events was on the way.
    fn get(&mut self, path: &str, last: &str) -> Result<Vec<f64>> {
        let (key, port) = (&self.route.key, site::HTTPS);
        let request = format!(
            "GET {path} HTTP/1.1\r\nHost: {API}:{port}\r\nAuthorization: Bearer {key}\r\n\r\n"
        );
        self.api.get_mut().write_all(request.as_bytes())?;
        let (mut line, mut delays) = (String::new(), Vec::new());
        self.api.read_line(&mut line)?;
        ensure!(line.starts_with("HTTP/1.1 200"), "the answer was {line:?}");
        while line != last {
            line.clear();
            ensure!(self.api.read_line(&mut line)? > 0, "the answer was cut");
            if let Some(sent) = line.strip_prefix("data: ") {
                delays.push(now() - sent.trim().parse::<f64>()?);
            }
        }
        Ok(delays)
    }
}

fn timed(count: usize, mut work: impl FnMut() -> Result<()>) -> Result<Vec<f64>> {
    let once = |_| {
        let started = now();
        work().map(|()| now() - started)
    };
    (0..count).map(once).collect()
}

fn tunnels(route: &Route, hello: &[u8], port: u16, count: usize) -> Result<Vec<TcpStream>> {
    let open = |_| {
        let mut stream = TcpStream::connect((route.address, port))?;
        stream.write_all(hello).map(|()| stream)
    };
    let mut streams = (0..count).map(open).collect::<Result<Vec<_>, _>>()?;
    for stream in &mut streams {
        let mut answer = [0];
        stream.read_exact(&mut answer)?;
        ensure!(answer == *b"!", "the tunnel was refused");
    }
    Ok(streams)
}

/// The kernel tells queries apart by their ids, so clients that ask at the same moment must not share one.
fn question(name: &str) -> Vec<u8> {
    query(std::process::id() as u16, name, RecordType::A)
}

/// From a new socket, as the C library asks.
fn look_up(resolver: IpAddr, asked: &[u8]) -> Result<()> {
    let (socket, mut answer) =
        (UdpSocket::from(Socket::new(Domain::IPV4, Type::DGRAM, None)?), [0; 512]);
    socket.set_read_timeout(Some(STEP_TIMEOUT))?;
    socket.connect((resolver, 53)).and_then(|()| socket.send(asked))?;
    let length = socket.recv(&mut answer)?;
    ensure!(addresses(&answer[..length]) == [PUBLIC_V4], "the name did not resolve");
    Ok(())
}
