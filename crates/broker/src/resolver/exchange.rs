//! Asks the host's DNS servers one question.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use hickory_proto::op::{Edns, Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{Name, RData, RecordType};
use linux::ResolverConfig;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::rand::{GetRandomFlags, getrandom};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio::time::timeout;

/// How long a server has before the next is asked beside it, and before it is asked again.
const HEAD_START: Duration = Duration::from_secs(1);
/// The size that crosses any network unfragmented.
pub const UDP_PAYLOAD: u16 = 1232;
const MAX_ALIASES: usize = 32;

/// The records of the type that was asked for, at the end of any aliases.
#[derive(Clone, Default)]
pub struct Found {
    pub records: Arc<[RData]>,
    pub aliases: Vec<String>,
    pub ttl: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    NoSuchName,
    Silence,
    /// The kernel's policy keeps the broker from this server.
    Denied(SocketAddr),
    Other(String),
}

impl Found {
    pub fn has_records(&self) -> bool {
        !self.records.is_empty()
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.records.iter().filter_map(RData::ip_addr)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoSuchName => f.write_str("there is no such name"),
            Self::Silence => f.write_str("no server of /etc/resolv.conf answered"),
            Self::Denied(_) => f.write_str("the kernel denies the broker its DNS server"),
            Self::Other(cause) => f.write_str(cause),
        }
    }
}

/// The first answer that has records. "No such name" counts only from the first server that answers
/// at all, since a later one often knows only public names.
pub async fn ask(config: &ResolverConfig, name: &str, kind: RecordType) -> Result<Found, Failure> {
    let name = Name::from_labels(name.split('.').map(str::as_bytes));
    let query = Query::query(name.map_err(|_| Failure::NoSuchName)?, kind);
    let limit = Duration::from_secs(config.timeout_seconds.clamp(1, 30).into());
    let (mut waiting, mut asking) = (config.servers.iter().copied().enumerate(), JoinSet::new());
    let mut outcomes: Vec<Option<Result<Found, Failure>>> = vec![None; config.servers.len()];
    loop {
        if let Some((place, server)) = waiting.next() {
            let outcome = timeout(limit, ask_server(server, query.clone()));
            asking.spawn(async move { (place, outcome.await.unwrap_or(Err(Failure::Silence))) });
        }
        match timeout(HEAD_START, asking.join_next()).await {
            Ok(Some(Ok((_, Ok(found))))) if found.has_records() => return Ok(found),
            Ok(Some(Ok((place, outcome)))) => outcomes[place] = Some(outcome),
            Ok(None) => {
                return outcomes.into_iter().flatten().next().unwrap_or(Err(Failure::Silence));
            }
            Ok(Some(Err(_))) | Err(_) => {}
        }
        let mut in_order = outcomes.iter().map_while(Option::as_ref);
        if let Some(answer) =
            in_order.find(|outcome| matches!(outcome, Ok(_) | Err(Failure::NoSuchName)))
        {
            return answer.clone();
        }
    }
}

/// In a static build, hickory's own generator opens `/dev/urandom`, which a confined broker may not.
fn random_id() -> io::Result<u16> {
    let mut bytes = [0; 2];
    rustix::io::retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))?;
    Ok(u16::from_ne_bytes(bytes))
}

async fn ask_server(server: SocketAddr, query: Query) -> Result<Found, Failure> {
    let failure = |error: io::Error| match error.kind() {
        io::ErrorKind::PermissionDenied => Failure::Denied(server),
        _ => Failure::Other(format!("cannot ask the DNS server: {error}")),
    };
    let mut message =
        Message::new(random_id().map_err(failure)?, MessageType::Query, OpCode::Query);
    message.metadata.recursion_desired = true;
    let mut edns = Edns::new();
    edns.set_max_payload(UDP_PAYLOAD);
    message.add_query(query.clone()).set_edns(edns);
    let mut answer = over_udp(server, &message).await.map_err(failure)?;
    if answer.metadata.response_code == ResponseCode::FormErr {
        message.edns = None;
        answer = over_udp(server, &message).await.map_err(failure)?;
    }
    if answer.metadata.truncation {
        answer = over_tcp(server, &message).await.map_err(failure)?;
    }
    match answer.metadata.response_code {
        ResponseCode::NoError => Ok(follow_aliases(&query, &answer)),
        ResponseCode::NXDomain => Err(Failure::NoSuchName),
        code => Err(Failure::Other(format!("the DNS server said: {code}"))),
    }
}

async fn over_udp(server: SocketAddr, query: &Message) -> io::Result<Message> {
    // Connected and never bound: the kernel picks a random port, and takes no other sender.
    let family = if server.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(family, SocketType::DGRAM, flags, None)?;
    rustix::net::connect(&socket, &server)?;
    let socket = UdpSocket::from_std(socket.into())?;
    let (bytes, mut buffer) = (query.to_vec().map_err(io::Error::other)?, vec![0; 4096]);
    loop {
        socket.send(&bytes).await?;
        while let Ok(length) = timeout(2 * HEAD_START, socket.recv(&mut buffer)).await {
            if let Some(answer) = answer_to(query, &buffer[..length?]) {
                return Ok(answer);
            }
        }
    }
}

async fn over_tcp(server: SocketAddr, query: &Message) -> io::Result<Message> {
    let mut stream = TcpStream::connect(server).await?;
    write_framed(&mut stream, &query.to_vec().map_err(io::Error::other)?).await?;
    let answer = answer_to(query, &read_framed(&mut stream).await?);
    answer.ok_or_else(|| io::Error::other("its answer cannot be read"))
}

/// One message of DNS over TCP.
pub async fn read_framed(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await.map(|_| message)
}

pub async fn write_framed(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &[u8],
) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat()).await
}

fn answer_to(query: &Message, bytes: &[u8]) -> Option<Message> {
    let answer = Message::from_vec(bytes).ok()?;
    // A server that refuses the message itself need not repeat the question.
    let is_bare_error = answer.queries.is_empty()
        && !matches!(answer.metadata.response_code, ResponseCode::NoError | ResponseCode::NXDomain);
    (answer.metadata.id == query.metadata.id
        && answer.metadata.message_type == MessageType::Response
        && (answer.queries == query.queries || is_bare_error))
        .then_some(answer)
}

fn follow_aliases(query: &Query, answer: &Message) -> Found {
    let (mut owner, mut aliases, mut ttl) = (&query.name, Vec::new(), u32::MAX);
    while aliases.len() < MAX_ALIASES
        && let Some((record, target)) =
            answer.answers.iter().find_map(|record| match &record.data {
                RData::CNAME(target) if record.name == *owner => Some((record, &target.0)),
                _ => None,
            })
    {
        aliases.push(target.to_lowercase().to_ascii().trim_end_matches('.').to_owned());
        (owner, ttl) = (target, ttl.min(record.ttl));
    }
    let wanted = answer.answers.iter();
    let wanted =
        wanted.filter(|record| record.name == *owner && record.record_type() == query.query_type);
    let ttl = wanted.clone().map(|record| record.ttl.min(ttl)).min().unwrap_or(0);
    Found { records: wanted.map(|record| record.data.clone()).collect(), aliases, ttl }
}
