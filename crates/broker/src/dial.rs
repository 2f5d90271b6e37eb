//! Reaches a site: looks its name up once, checks every address, and connects to one of those.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use enforcer_common::Class;
use hickory_proto::rr::RecordType;
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use policy::broker::{Limits, seconds};
use policy::{Classifier, HostJudge, Network, Wire, host_address, proxy_authority};
use rustix::net::sockopt;
use rustls::crypto::ring;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use url::Url;

use crate::answers::Sanitizer;
use crate::decide::{self, Ask, Target};
use crate::lock;
use crate::message::Body;
use crate::paced::Paced;
use crate::record::{Entry, Permitted};
use crate::refusal::{Reason, ReasonExt, Refusal, unreachable};
use crate::resolver::{Failure, Lookup, Resolver};
use crate::socket::{Reset, Socket};
use crate::task::AbortOnDrop;

/// Behind an upstream proxy there may be no DNS at all, so a look-up gets only this long.
pub const UPSTREAM_LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);
/// How long one address has before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
/// How long a connection may be silent before the kernel starts to probe it.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(60);
const MOST_TRIED: usize = 8;
/// The most that a site's status line and headers may take.
const MAX_HEAD_BYTES: usize = 128 << 10;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

static SYSTEM_ROOTS: LazyLock<Vec<CertificateDer<'static>>> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

/// Reads the system's authorities now, for a process that will be unable to later.
pub fn load_system_roots() {
    LazyLock::force(&SYSTEM_ROOTS);
}

/// Judges, looks up and connects to sites for one request.
pub struct Dialer {
    pub rules: Arc<Rules>,
    pub machine: Arc<Machine>,
    /// The tenant's own. See [`crate::descriptors`].
    pub dials: Arc<Semaphore>,
}

/// A tenant's or a profile's rules, at one revision.
pub struct Rules {
    pub hosts: HostJudge,
    pub limits: Limits,
    pub sanitizer: Option<Arc<Sanitizer>>,
    /// Whether a site that is an internal address needs no `networks`, as in a policy.
    pub opens_own_addresses: bool,
    /// Where every name may lead, as with `allow_networks`.
    opened: Vec<Network>,
    own_roots: Vec<CertificateDer<'static>>,
    /// Made on first use, since a proxy that only tunnels needs no certificates.
    tls: OnceLock<Result<TlsConnector, rustls::Error>>,
}

/// What the broker knows of its host.
pub struct Machine {
    pub resolver: Resolver,
    pub own: Mutex<Arc<[IpAddr]>>,
    /// The addresses of upstream proxies, where a controller has looked them up.
    pub proxies: Mutex<BTreeMap<String, Vec<SocketAddr>>>,
    /// From [`crate::Broker::class_setter`].
    pub later_classes: Mutex<Option<Classifier>>,
}

/// Kept in a response's extensions. Dropping it closes the connection, whatever is still unsent.
#[derive(Clone)]
pub struct SiteConnection {
    _task: Arc<AbortOnDrop>,
}

impl Rules {
    pub fn new(
        hosts: HostJudge,
        opened: Vec<Network>,
        own_roots: Vec<CertificateDer<'static>>,
        limits: Limits,
    ) -> Self {
        Self {
            hosts,
            limits,
            sanitizer: None,
            opens_own_addresses: true,
            opened,
            own_roots,
            tls: OnceLock::new(),
        }
    }

    fn tls(&self) -> Result<&TlsConnector, Refusal> {
        let make = || {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(SYSTEM_ROOTS.iter().chain(&self.own_roots).cloned());
            #[expect(
                deprecated,
                reason = "it lacks post-quantum key exchange, but is far lighter to build"
            )]
            let builder = ClientConfig::builder_with_provider(ring::default_provider().into());
            let builder = builder.with_safe_default_protocol_versions()?;
            Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into())
        };
        self.tls.get_or_init(make).as_ref().map_err(|error| unreachable(error.clone()))
    }
}

impl Machine {
    pub fn new(resolver: Resolver, own: Vec<IpAddr>) -> Self {
        Self {
            resolver,
            own: Mutex::new(own.into()),
            proxies: Mutex::default(),
            later_classes: Mutex::default(),
        }
    }

    pub fn own_addresses(&self) -> Arc<[IpAddr]> {
        Arc::clone(&lock(&self.own))
    }
}

impl Dialer {
    pub fn decide(&self, ask: Ask) -> Result<Target, Refusal> {
        let hosts = &self.rules.hosts;
        let verdict =
            hosts.connection((&ask.host, ask.port), Some(ask.wire), &self.machine.own_addresses());
        decide::permit(ask, verdict, hosts.policy.is_learning())
    }

    /// For a request that is under way.
    pub fn still_allows(&self, (ask, address): Permitted) -> Result<(), Refusal> {
        let networks = self.networks(&self.decide(ask)?);
        self.check(address.as_slice(), &networks).map_err(|(_, refusal)| refusal)
    }

    fn networks(&self, target: &Target) -> Vec<Network> {
        let own = host_address(&target.host).map(|address| Network::Net(address.into()));
        let counts = |network: &Network| self.rules.opens_own_addresses || Some(*network) != own;
        target.networks.iter().copied().filter(counts).collect()
    }

    pub fn classify(&self, address: IpAddr) -> Class {
        self.rules.hosts.classify(address, &self.machine.own_addresses())
    }

    /// One prohibited address refuses them all, and is given with the refusal.
    pub fn check(
        &self,
        addresses: &[IpAddr],
        networks: &[Network],
    ) -> Result<(), (IpAddr, Refusal)> {
        let (own, networks) =
            (self.machine.own_addresses(), [networks, &self.rules.opened].concat());
        let later = lock(&self.machine.later_classes).clone();
        addresses.iter().try_for_each(|&address| {
            let class = later
                .as_ref()
                .map_or_else(|| self.classify(address), |classes| classes.classify(address, &own));
            // The address stays out of the answer, or an agent could map the network by it.
            let refusal = match self.rules.hosts.address(address, &networks, &own) {
                Ok(()) if class != Class::INTERNAL || self.classify(address) == class => {
                    return Ok(());
                }
                Err(enforcer_common::Reason::DENY_RULE) => Reason::DenyRule
                    .because("the host leads to an address that the policy's `deny` has"),
                _ => Reason::ProhibitedClass
                    .because(format!("the host leads to an address of the class {class}")),
            };
            Err((address, refusal))
        })
    }

    fn upstream(&self, target: &Target, is_request: bool) -> Option<&Url> {
        let upstream = &self.rules.hosts.policy.upstream;
        upstream
            .route(&target.host, target.port, is_request && target.wire == Wire::Http)
            .filter(|_| !target.is_open_anyway)
    }

    /// A stream to the site, or for a plain request to the upstream proxy. `asked` is tried first, if
    /// the name still has that address.
    pub async fn open(
        &self,
        target: &Target,
        asked: Option<IpAddr>,
        entry: &mut Entry,
    ) -> Result<Box<dyn Stream>, Refusal> {
        entry.permit(target);
        let limits = &self.rules.limits;
        let opened = timeout(seconds(limits.connect_seconds), async {
            let _dial = self.dials.acquire().await.map_err(unreachable)?;
            let upstream = self.upstream(target, target.request.is_some());
            let found = self.addresses(target, upstream.is_some()).await?;
            let mut note = |address: IpAddr| {
                entry.decision.address = Some(address.to_canonical());
                entry.decision.class = Some(self.classify(address).into());
                entry.permit(target);
            };
            if let Err((address, refusal)) = self.check(&found, &self.networks(target)) {
                note(address);
                return Err(refusal);
            }
            if let Some(upstream) = upstream {
                return self.through(upstream, target, &entry.reset).await;
            }
            let first = asked.filter(|asked| found.contains(asked));
            let stream =
                connect(first, &found, target.port, seconds(limits.stalled_seconds)).await?;
            stream.peer_addr().into_iter().for_each(|peer| note(peer.ip()));
            Ok(Box::new(Socket::new(stream, &entry.reset, None)) as Box<dyn Stream>)
        });
        opened.await.map_err(|_| Reason::Timeout.because("connecting took too long"))?
    }

    /// Sends one request on a connection of its own, which ends when the answer is dropped.
    /// `path` has the query too, and `asked` is as for [`Self::open`].
    pub async fn send(
        &self,
        target: &Target,
        (path, asked): (&str, Option<IpAddr>),
        mut request: Request<Body>,
        entry: &mut Entry,
    ) -> Result<Response<Incoming>, Refusal> {
        let (authority, mut uri) = (target.authority(), path.to_owned());
        let upstream = self.upstream(target, true).filter(|_| target.wire == Wire::Http);
        if let Some(upstream) = upstream {
            uri = format!("http://{authority}{uri}");
            request.headers_mut().extend(authorization(upstream));
        }
        *request.uri_mut() = uri.parse().map_err(|error| Reason::BadRequest.because(error))?;
        request.headers_mut().insert(HOST, authority.try_into().map_err(unreachable)?);
        let mut stream = self.open(target, asked, entry).await?;
        if target.wire == Wire::Tls {
            let name = target.host.to_string().trim_matches(['[', ']']).to_owned();
            let handshake =
                self.rules.tls()?.connect(ServerName::try_from(name).map_err(unreachable)?, stream);
            let done = timeout(seconds(self.rules.limits.connect_seconds), handshake).await;
            let done =
                done.map_err(|_| Reason::Timeout.because("the TLS handshake took too long"))?;
            stream = Box::new(done.context("TLS failed").map_err(unreachable)?);
        }
        let response = exchange(stream, request).await.map_err(unreachable)?;
        match upstream.filter(|_| response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED) {
            Some(upstream) => Err(refused_by(upstream, response.status())),
            None => Ok(response),
        }
    }

    /// Whether the target's host has this address now.
    pub async fn leads_to(&self, target: &Target, address: IpAddr) -> bool {
        let found = timeout(UPSTREAM_LOOKUP_TIMEOUT, self.addresses(target, false)).await;
        found.is_ok_and(|found| found.is_ok_and(|found| found.contains(&address)))
    }

    /// Behind an upstream, a name that cannot be looked up here is left to that proxy.
    async fn addresses(&self, target: &Target, is_proxied: bool) -> Result<Vec<IpAddr>, Refusal> {
        if let Some(address) = target.address.or(host_address(&target.host)) {
            return Ok(vec![address]);
        }
        let (name, resolver) = (target.host.to_string(), &self.machine.resolver);
        let found = resolver.addresses(Lookup { name: &name, may_search: target.is_named });
        match is_proxied {
            true => Ok(resolver
                .within(UPSTREAM_LOOKUP_TIMEOUT, &name, RecordType::A, found)
                .await
                .unwrap_or_default()),
            false => found.await.map_err(|failure| lookup_failure(&name, &failure)),
        }
    }

    async fn through(
        &self,
        upstream: &Url,
        target: &Target,
        reset: &Reset,
    ) -> Result<Box<dyn Stream>, Refusal> {
        let at = proxy_authority(upstream);
        let about_the_proxy = |refusal: Refusal| {
            refusal.reason.because(format!("the upstream proxy {at}: {}", refusal.message))
        };
        let host =
            upstream.host().context("the upstream has no host").map_err(unreachable)?.to_owned();
        let known = lock(&self.machine.proxies).get(&at).cloned();
        let found = match (known, host_address(&host)) {
            (Some(known), _) => known.iter().map(SocketAddr::ip).collect(),
            (_, Some(address)) => vec![address],
            _ => {
                let name = host.to_string();
                let found =
                    self.machine.resolver.addresses(Lookup { name: &name, may_search: true });
                found.await.map_err(|failure| about_the_proxy(lookup_failure(&name, &failure)))?
            }
        };
        let stalled = seconds(self.rules.limits.stalled_seconds);
        let stream = connect(None, &found, upstream.port().unwrap_or(80), stalled)
            .await
            .map_err(about_the_proxy)?;
        if target.wire == Wire::Http && target.request.is_some() {
            return Ok(Box::new(stream));
        }
        let authority = format!("{}:{}", target.host, target.port);
        let request = Request::connect(&authority).header(HOST, &authority);
        let mut request = request
            .body(Empty::new().map_err(|never| match never {}).boxed())
            .map_err(unreachable)?;
        request.headers_mut().extend(authorization(upstream));
        let mut answer = exchange(Box::new(Socket::new(stream, reset, None)), request)
            .await
            .map_err(unreachable)
            .map_err(about_the_proxy)?;
        if !answer.status().is_success() {
            return Err(refused_by(upstream, answer.status()));
        }
        Ok(Box::new(TokioIo::new(hyper::upgrade::on(&mut answer).await.map_err(unreachable)?)))
    }
}

fn refused_by(upstream: &Url, status: StatusCode) -> Refusal {
    let at = proxy_authority(upstream);
    Reason::UpstreamRefused.because(format!("the upstream proxy said {status}, at {at}"))
}

pub fn lookup_failure(name: &str, failure: &Failure) -> Refusal {
    let reason = if matches!(failure, Failure::Denied(_)) {
        Reason::KernelDenied
    } else {
        Reason::Unreachable
    };
    reason.because(format!("cannot look up {name}: {failure}"))
}

/// The first of the addresses to answer. The families take turns, since a host may lack one.
async fn connect(
    first: Option<IpAddr>,
    addresses: &[IpAddr],
    port: u16,
    stalled: Duration,
) -> Result<TcpStream, Refusal> {
    let others = addresses.iter().copied().filter(|address| Some(*address) != first);
    let (v4, v6): (Vec<_>, Vec<_>) = others.partition(|address| address.is_ipv4());
    let turns = (0..MOST_TRIED).flat_map(|turn| [v4.get(turn), v6.get(turn)]).flatten().copied();
    let mut waiting = Vec::from_iter(first.into_iter().chain(turns).take(MOST_TRIED)).into_iter();
    let (mut attempts, mut failure) = (JoinSet::new(), None::<io::Error>);
    loop {
        if let Some(address) = waiting.next() {
            attempts.spawn(TcpStream::connect((address, port)));
        }
        match timeout(HEAD_START, attempts.join_next()).await {
            Ok(Some(Ok(Ok(stream)))) => {
                return tune(&stream, stalled).map(|()| stream).map_err(unreachable);
            }
            // That the host lacks one family says less than what the other met.
            Ok(Some(Ok(Err(error))))
                if failure.is_none() || error.kind() != io::ErrorKind::NetworkUnreachable =>
            {
                failure = Some(error);
            }
            Ok(None) => break,
            _ => {}
        }
    }
    Err(match failure {
        Some(error) if error.raw_os_error() == Some(rustix::io::Errno::PERM.raw_os_error()) => {
            Reason::KernelDenied
                .because(format!("the kernel's policy denies the broker port {port} there"))
        }
        Some(error) => unreachable(anyhow!(error).context("cannot connect")),
        None => Reason::Unreachable.because("the name has no address"),
    })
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
    builder.preserve_header_case(true).max_header_size(MAX_HEAD_BYTES).max_buf_size(MAX_HEAD_BYTES);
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
