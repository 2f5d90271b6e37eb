//! Reaches a site: looks its name up once, checks every address, and connects to one of those.

use std::any::Any;
use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use enforcer_common::Class;
use futures_util::stream::{FuturesUnordered, StreamExt};
use hickory_proto::rr::RecordType;
use http_body_util::Empty;
use hyper::body::{Body, Bytes};
use hyper::client::conn::http1::SendRequest;
use hyper::header::{HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use policy::broker::{Limits, seconds};
use policy::{Classifier, HostJudge, Network, Wire, host_address, proxy_authority};
use rustix::net::sockopt;
use rustls::crypto::ring;
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use url::Url;

use crate::answers::Sanitizer;
use crate::decide::{self, Ask, Target};
use crate::inspection::{HTTP1, HTTP2, Inspector};
use crate::lease::Permitted;
use crate::lock;
use crate::paced::Paced;
use crate::record::Entry;
use crate::refusal::{Reason, ReasonExt, Refusal, unreachable};
use crate::resolver::{Failure, Lookup, Resolver};
use crate::secrets::{Secrets, Values};
use crate::site_socket::SiteSocket;
use crate::task::AbortOnDrop;

/// Behind an upstream proxy there may be no DNS at all, so a look-up gets only this long.
pub const UPSTREAM_LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);
/// How long one address has before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
/// How long a connection may be silent before the kernel starts to probe it.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(60);
const MOST_TRIED: usize = 8;
/// The most that a site's status line and headers may take.
pub const MAX_HEAD_BYTES: usize = 128 << 10;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + Any {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin + Any> Stream for T {}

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
    /// Only a profile has one, and only if it has a secret, or an HTTPS rule with methods or paths.
    pub inspector: Option<Inspector>,
    pub secrets: Secrets,
    /// Wider ones, where a site was allowed once and its connections may stay.
    pub for_open_connections: Option<Arc<Rules>>,
    /// Whether a site that is an internal address needs no `networks`, as in a policy.
    pub opens_own_addresses: bool,
    /// Where every name may lead, as with `allow_networks`.
    opened: Vec<Network>,
    own_roots: Vec<CertificateDer<'static>>,
    /// Made on first use, since a proxy that only tunnels needs no certificates.
    tls: OnceLock<Result<[TlsConnector; 2], rustls::Error>>,
}

/// What the broker knows of its host.
pub struct Machine {
    pub resolver: Resolver,
    pub values: Values,
    pub own: Mutex<Arc<[IpAddr]>>,
    /// The addresses of upstream proxies, where a controller has looked them up.
    pub proxies: Mutex<BTreeMap<String, Vec<SocketAddr>>>,
    /// From [`crate::Broker::class_setter`].
    pub later_classes: Mutex<Option<Classifier>>,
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
            inspector: None,
            for_open_connections: None,
            secrets: Secrets::default(),
            opens_own_addresses: true,
            opened,
            own_roots,
            tls: OnceLock::new(),
        }
    }

    pub fn tls(&self, offers_http2: bool) -> Result<&TlsConnector, Refusal> {
        let make = || {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(
                authority::system_roots().iter().chain(&self.own_roots).cloned(),
            );
            #[expect(
                deprecated,
                reason = "it lacks post-quantum key exchange, but is far lighter to build"
            )]
            let builder = ClientConfig::builder_with_provider(ring::default_provider().into());
            let builder = builder.with_safe_default_protocol_versions()?;
            let plain = builder.with_root_certificates(roots).with_no_client_auth();
            let mut offering = plain.clone();
            offering.alpn_protocols = [HTTP2, HTTP1].map(Vec::from).into();
            Ok([plain, offering].map(|config| Arc::new(config).into()))
        };
        let both =
            self.tls.get_or_init(make).as_ref().map_err(|error| unreachable(error.clone()))?;
        Ok(&both[usize::from(offers_http2)])
    }
}

impl Machine {
    pub fn new(resolver: Resolver, own: Vec<IpAddr>) -> Self {
        Self {
            resolver,
            values: Values::default(),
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
        let (hosts, to) = (&self.rules.hosts, (&ask.host, ask.port));
        let verdict = hosts.connection(to, Some(ask.wire), &self.machine.own_addresses());
        let is_inspected = self.rules.inspector.is_some()
            && ask.wire != Wire::Http
            && hosts.policy.inspects(to, &verdict);
        if is_inspected && ask.wire == Wire::Tcp {
            return Err(Reason::Scheme
                .because(format!("{} has a secret, and so takes only HTTPS", ask.host)));
        }
        let sends_secrets_anywhere =
            hosts.policy.secrets_at(to).all(|(_, secret)| hosts.reach(secret, to).is_whole());
        let mut target =
            decide::permit(Ask { is_inspected, ..ask }, verdict, hosts.policy.is_learning())?;
        target.is_whole &= sends_secrets_anywhere;
        Ok(target)
    }

    /// For a request that is under way.
    pub fn still_allows(&self, (ask, address): Permitted) -> Result<(), Refusal> {
        if let Some(rules) = self.rules.for_open_connections.clone() {
            let (machine, dials) = (Arc::clone(&self.machine), Arc::clone(&self.dials));
            return Self { rules, machine, dials }.still_allows((ask, address));
        }
        let target = self.decide(ask)?;
        if target.is_inspected && target.request.is_none() {
            return Err(Reason::TunnelNotAllowed
                .because(format!("each request to {} must now be read", target.host)));
        }
        self.may_be_at(&target, address)
    }

    pub fn may_be_at(&self, target: &Target, address: Option<IpAddr>) -> Result<(), Refusal> {
        self.check(address.as_slice(), &self.networks(target)).map_err(|(_, refusal)| refusal)
    }

    /// Puts the address that a request reached, or was refused, in its record.
    pub fn note(&self, address: IpAddr, target: &Target, entry: &mut Entry) {
        entry.decision.address = Some(address.to_canonical());
        entry.decision.class = Some(self.classify(address).into());
        entry.permit(target);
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

    pub fn upstream(&self, target: &Target, is_request: bool) -> Option<&Url> {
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
            if let Err((address, refusal)) = self.check(&found, &self.networks(target)) {
                self.note(address, target, entry);
                return Err(refusal);
            }
            if let Some(upstream) = upstream {
                return Box::pin(self.through(upstream, target, entry)).await;
            }
            let first = asked.filter(|asked| found.contains(asked));
            let (stream, address) =
                connect(first, &found, target.port, seconds(limits.stalled_seconds)).await?;
            self.note(address, target, entry);
            Ok(site_socket(stream, target, entry))
        });
        opened.await.map_err(|_| Reason::Timeout.because("connecting took too long"))?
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
        entry: &Entry,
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
        let (stream, _) = connect(None, &found, upstream.port().unwrap_or(80), stalled)
            .await
            .map_err(about_the_proxy)?;
        let stream = site_socket(stream, target, entry);
        if target.wire == Wire::Http && target.request.is_some() {
            return Ok(stream);
        }
        let authority = format!("{}:{}", target.host, target.port);
        let request = Request::connect(&authority).header(HOST, &authority);
        let mut request = request.body(Empty::<Bytes>::new()).map_err(unreachable)?;
        request.headers_mut().extend(authorization(upstream));
        let connect = async {
            let (mut sender, task) = http1_handshake(stream).await?;
            hyper::Result::Ok((sender.send_request(request).await?, task))
        };
        let (mut answer, _task) = connect.await.map_err(unreachable).map_err(about_the_proxy)?;
        if !answer.status().is_success() {
            return Err(refused_by(upstream, answer.status()));
        }
        Ok(Box::new(TokioIo::new(hyper::upgrade::on(&mut answer).await.map_err(unreachable)?)))
    }
}

fn site_socket(stream: TcpStream, target: &Target, entry: &Entry) -> Box<dyn Stream> {
    Box::new(SiteSocket::new(stream, (&entry.reset, &entry.traffic), target.request.is_some()))
}

pub fn refused_by(upstream: &Url, status: StatusCode) -> Refusal {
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
) -> Result<(TcpStream, IpAddr), Refusal> {
    let others = addresses.iter().copied().filter(|address| Some(*address) != first);
    let (v4, v6): (Vec<_>, Vec<_>) = others.partition(|address| address.is_ipv4());
    let turns = (0..MOST_TRIED).flat_map(|turn| [v4.get(turn), v6.get(turn)]).flatten().copied();
    let mut waiting = Vec::from_iter(first.into_iter().chain(turns).take(MOST_TRIED)).into_iter();
    let (mut attempts, mut failure) = (FuturesUnordered::new(), None::<io::Error>);
    loop {
        attempts.extend(waiting.next().map(|address| async move {
            io::Result::Ok((TcpStream::connect((address, port)).await?, address))
        }));
        match timeout(HEAD_START, attempts.next()).await {
            Ok(Some(Ok((stream, address)))) => {
                return tune(&stream, stalled).map(|()| (stream, address)).map_err(unreachable);
            }
            // That the host lacks one family says less than what the other met.
            Ok(Some(Err(error)))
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

/// The connection ends with the task.
pub async fn http1_handshake<B>(
    stream: Box<dyn Stream>,
) -> hyper::Result<(SendRequest<B>, AbortOnDrop)>
where
    B: Body<Data: Send, Error: std::error::Error + Send + Sync> + Send + 'static,
{
    let mut builder = hyper::client::conn::http1::Builder::new();
    builder.preserve_header_case(true).max_header_size(MAX_HEAD_BYTES).max_buf_size(MAX_HEAD_BYTES);
    // Otherwise hyper may copy a body into a buffer of its own, which would count as sending it.
    builder.writev(true);
    let (sender, connection) = builder.handshake(TokioIo::new(Paced::new(stream))).await?;
    Ok((sender, AbortOnDrop(tokio::spawn(connection.with_upgrades()).abort_handle())))
}

pub fn authorization(upstream: &Url) -> Option<(hyper::header::HeaderName, HeaderValue)> {
    let pair = format!("{}:{}", upstream.username(), upstream.password().unwrap_or_default());
    if pair == ":" {
        return None;
    }
    let encoded = BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&pair)));
    Some((PROXY_AUTHORIZATION, format!("Basic {encoded}").try_into().ok()?))
}
