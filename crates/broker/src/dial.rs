//! Reaches a site: looks its name up once, checks every address, and connects to one of those.

use std::io;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use hickory_resolver::TokioResolver;
use hickory_resolver::config::LookupIpStrategy;
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use policy::Classifier;
use policy::broker::{Limits, seconds};
use rustix::net::sockopt;
use rustls::crypto::ring;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use url::{Host, Position, Url};

use crate::decide::{Addresses, Target};
use crate::message::Body;
use crate::paced::Paced;
use crate::record::Entry;
use crate::refusal::{Reason, ReasonExt, Refusal, unreachable};

/// How long one address has before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
/// How long a connection may be silent before the kernel starts to probe it.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(60);
const MOST_TRIED: usize = 8;
/// The most that a site's status line and headers may take.
const MAX_HEAD_BYTES: usize = 128 << 10;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Looks up and connects to sites for one tenant.
pub struct Dialer {
    settings: Arc<Settings>,
    /// Each tenant has its own, since slow names could fill a resolver's few connections.
    /// A broker that has an upstream, or only addresses to visit, can do without one.
    resolver: Result<TokioResolver, String>,
    /// See [`crate::descriptors`].
    dials: Semaphore,
}

/// What all tenants' dialers have in common.
pub struct Settings {
    addresses: RwLock<Addresses>,
    upstream: Option<Url>,
    own_roots: Vec<CertificateDer<'static>>,
    /// Made on first use, since a proxy that only tunnels needs no certificates.
    tls: OnceLock<Result<TlsConnector, rustls::Error>>,
    connect_timeout: Duration,
    stalled_timeout: Duration,
}

/// Kept in a response's extensions. Dropping it closes the connection, whatever is still unsent.
#[derive(Clone)]
pub struct SiteConnection {
    _task: Arc<AbortOnDrop>,
}

struct AbortOnDrop(AbortHandle);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Settings {
    pub fn new(
        addresses: Addresses,
        upstream: Option<Url>,
        own_roots: Vec<CertificateDer<'static>>,
        limits: &Limits,
    ) -> Self {
        Self {
            addresses: addresses.into(),
            upstream,
            own_roots,
            tls: OnceLock::new(),
            connect_timeout: seconds(limits.connect_seconds),
            stalled_timeout: seconds(limits.stalled_seconds),
        }
    }

    /// Takes effect from the next connection on.
    pub fn set_classes(&self, classes: Classifier) {
        self.addresses.write().unwrap_or_else(PoisonError::into_inner).classes = classes;
    }

    fn check(&self, found: &[IpAddr]) -> Result<(), (IpAddr, Refusal)> {
        self.addresses.read().unwrap_or_else(PoisonError::into_inner).check(found)
    }
}

impl Dialer {
    pub fn new(settings: Arc<Settings>, dials: usize) -> Self {
        let resolver = TokioResolver::builder_tokio().and_then(|mut builder| {
            builder.options_mut().ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
            // Without this, a server that gives no SOA is asked for a missing AAAA record on every request.
            builder.options_mut().negative_min_ttl = Some(Duration::from_secs(1));
            builder.build()
        });
        let resolver = resolver.map_err(|error| format!("cannot use /etc/resolv.conf: {error}"));
        Self { settings, resolver, dials: Semaphore::new(dials) }
    }

    /// A stream to the site, or for plain HTTP to the upstream proxy.
    pub async fn open(
        &self,
        target: &Target,
        entry: &mut Entry,
    ) -> Result<Box<dyn Stream>, Refusal> {
        entry.allow();
        let opened = timeout(self.settings.connect_timeout, async {
            let _dial = self.dials.acquire().await.map_err(unreachable)?;
            // Behind an upstream, names are that proxy's to look up and to check.
            let unresolved =
                self.settings.upstream.is_some() && matches!(target.host, Host::Domain(_));
            let found = if unresolved { Vec::new() } else { self.look_up(&target.host).await? };
            self.settings.check(&found).map_err(|(address, refusal)| {
                entry.decision.address = Some(address);
                refusal
            })?;
            if let Some(upstream) = &self.settings.upstream {
                return self.through(upstream, target).await;
            }
            let stream = connect(&found, target.port, self.settings.stalled_timeout).await?;
            entry.decision.address = stream.peer_addr().ok().map(|peer| peer.ip().to_canonical());
            Ok(Box::new(stream) as Box<dyn Stream>)
        });
        opened.await.map_err(|_| Reason::Timeout.because("connecting took too long"))?
    }

    /// Sends one request on a connection of its own, which ends when the answer is dropped.
    pub async fn send(
        &self,
        target: &Target,
        url: &Url,
        mut request: Request<Body>,
        entry: &mut Entry,
    ) -> Result<Response<Incoming>, Refusal> {
        let (authority, mut uri) = (target.authority(), url[Position::BeforePath..].to_owned());
        if let Some(upstream) = self.settings.upstream.as_ref().filter(|_| target.plain) {
            uri = format!("http://{authority}{uri}");
            request.headers_mut().extend(authorization(upstream));
        }
        *request.uri_mut() = uri.parse().map_err(|error| Reason::BadRequest.because(error))?;
        request.headers_mut().insert(HOST, authority.try_into().map_err(unreachable)?);

        let mut stream = self.open(target, entry).await?;
        if !target.plain {
            let name = target.host.to_string().trim_matches(['[', ']']).to_owned();
            let handshake =
                self.tls()?.connect(ServerName::try_from(name).map_err(unreachable)?, stream);
            let done = timeout(self.settings.connect_timeout, handshake).await;
            let done =
                done.map_err(|_| Reason::Timeout.because("the TLS handshake took too long"))?;
            stream = Box::new(done.context("TLS failed").map_err(unreachable)?);
        }
        exchange(stream, request).await.map_err(unreachable)
    }

    async fn look_up(&self, host: &Host) -> Result<Vec<IpAddr>, Refusal> {
        match host {
            Host::Ipv4(address) => Ok(vec![(*address).into()]),
            Host::Ipv6(address) => Ok(vec![(*address).into()]),
            Host::Domain(name) => {
                let resolver =
                    self.resolver.as_ref().map_err(|error| Reason::Unreachable.because(error))?;
                // The trailing dot keeps the resolver from appending a search domain.
                let found = resolver.lookup_ip(format!("{name}.")).await;
                let unknown = |_| Reason::Unreachable.because(format!("cannot look up {name}"));
                Ok(found.map_err(unknown)?.iter().collect())
            }
        }
    }

    async fn through(&self, upstream: &Url, target: &Target) -> Result<Box<dyn Stream>, Refusal> {
        let host = upstream.host().context("the upstream has no host").map_err(unreachable)?;
        let found = self.look_up(&host.to_owned()).await?;
        let stream =
            connect(&found, upstream.port().unwrap_or(80), self.settings.stalled_timeout).await?;
        if target.plain {
            return Ok(Box::new(stream));
        }
        let tunnel = async {
            let authority = format!("{}:{}", target.host, target.port);
            let request = Request::connect(&authority).header(HOST, &authority);
            let mut request = request.body(Empty::new().map_err(|never| match never {}).boxed())?;
            request.headers_mut().extend(authorization(upstream));
            let mut answer = exchange(Box::new(stream), request).await?;
            anyhow::ensure!(
                answer.status().is_success(),
                "the upstream proxy said {}",
                answer.status()
            );
            Ok(TokioIo::new(hyper::upgrade::on(&mut answer).await?))
        };
        Ok(Box::new(tunnel.await.map_err(unreachable)?))
    }

    fn tls(&self) -> Result<&TlsConnector, Refusal> {
        let make = || {
            let mut roots = RootCertStore::empty();
            let system = rustls_native_certs::load_native_certs().certs;
            roots.add_parsable_certificates(
                system.into_iter().chain(self.settings.own_roots.clone()),
            );
            #[expect(
                deprecated,
                reason = "it lacks post-quantum key exchange, but is far lighter to build"
            )]
            let builder = ClientConfig::builder_with_provider(ring::default_provider().into());
            let builder = builder.with_safe_default_protocol_versions()?;
            Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into())
        };
        self.settings.tls.get_or_init(make).as_ref().map_err(|error| unreachable(error.clone()))
    }
}

/// The first of the addresses to answer. The families take turns, since a host may lack one.
async fn connect(addresses: &[IpAddr], port: u16, stalled: Duration) -> Result<TcpStream, Refusal> {
    let (v4, v6): (Vec<_>, Vec<_>) = addresses.iter().partition(|address| address.is_ipv4());
    let turns = (0..MOST_TRIED).flat_map(|turn| [v4.get(turn), v6.get(turn)]);
    let mut waiting =
        Vec::<IpAddr>::from_iter(turns.flatten().copied().take(MOST_TRIED)).into_iter();
    let (mut attempts, mut failure) = (JoinSet::new(), anyhow!("the name has no address"));
    loop {
        if let Some(address) = waiting.next() {
            attempts.spawn(TcpStream::connect((address, port)));
        }
        match timeout(HEAD_START, attempts.join_next()).await {
            Ok(Some(Ok(Ok(stream)))) => {
                return tune(&stream, stalled).map(|()| stream).map_err(unreachable);
            }
            Ok(Some(Ok(Err(error)))) => failure = anyhow!(error).context("cannot connect"),
            Ok(None) => return Err(unreachable(failure)),
            Ok(Some(Err(_))) | Err(_) => {}
        }
    }
}

/// No delay for small writes, and an end to a connection whose peer has vanished, or has taken
/// nothing of what waits for it for as long as `stalled`. A listener passes these on to what it accepts.
pub fn tune(socket: impl AsFd, stalled: Duration) -> io::Result<()> {
    let milliseconds = i32::try_from(stalled.as_millis()).unwrap_or(i32::MAX);
    sockopt::set_tcp_user_timeout(&socket, milliseconds.cast_unsigned())?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    sockopt::set_socket_keepalive(&socket, true)?;
    Ok(sockopt::set_tcp_keepidle(&socket, KEEPALIVE_IDLE)?)
}

async fn exchange(stream: Box<dyn Stream>, request: Request<Body>) -> Result<Response<Incoming>> {
    let mut builder = hyper::client::conn::http1::Builder::new();
    builder.max_header_size(MAX_HEAD_BYTES).max_buf_size(MAX_HEAD_BYTES);
    let handshake = builder.handshake(TokioIo::new(Paced::new(stream)));
    let (mut sender, connection) = handshake.await?;
    let task = AbortOnDrop(tokio::spawn(connection.with_upgrades()).abort_handle());
    let mut response = sender.send_request(request).await?;
    response.extensions_mut().insert(SiteConnection { _task: task.into() });
    Ok(response)
}

fn authorization(upstream: &Url) -> Option<(hyper::header::HeaderName, HeaderValue)> {
    let pair = format!("{}:{}", upstream.username(), upstream.password().unwrap_or_default());
    if pair == ":" {
        return None;
    }
    let encoded = BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&pair)));
    Some((PROXY_AUTHORIZATION, format!("Basic {encoded}").try_into().ok()?))
}
