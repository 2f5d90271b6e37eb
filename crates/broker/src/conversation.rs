//! Serves HTTP on one connection, and sends each request to the proxy or to a route of our own.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::{Bytes, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::upgrade::{OnUpgrade, Parts, Upgraded};
use hyper::{Method, Request, Response, StatusCode, Version};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use policy::broker::seconds;
use records::{Carried, Via};
use serde_json::json;
use url::{Host, Url};

use crate::calls::{self, Call};
use crate::client::Client;
use crate::decide::{self, Ask};
use crate::dial::Stream;
use crate::forward::{self, Forwarded};
use crate::inspection::HTTP2;
use crate::message::{Body, REQUEST_TIMEOUT, full, json_response};
use crate::patient::{Answers, Patient};
use crate::pool::{MAX_UNSENT_BYTES, Pool};
use crate::questions;
use crate::quota::{Place, Turn};
use crate::record::Entry;
use crate::refusal::{Reason, ReasonExt, Refusal};
use crate::server::{Callers, Server};
use crate::tenant::ActiveTenant;
use crate::tunnel::{Ending, Tunnel};
use crate::unread_body::DrainedOnDrop;

const MAX_HEAD_BYTES: usize = 64 << 10;

/// For each connection of HTTP/2: how many requests may be open, and what a client may send ahead on
/// one of them and on all. Uploads that a site leaves unread hold up the others only from the 32nd on.
const MAX_STREAMS: u32 = 256;
const WINDOWS: (u32, u32) = (128 << 10, 4 << 20);

pub struct Conversation {
    server: Arc<Server>,
    client: Client,
    role: Role,
    pool: Pool,
}

/// What the client takes the broker for.
pub enum Role {
    Proxy {
        own_port: u16,
    },
    /// The site itself, inside a tunnel or after a redirect.
    Site(Site),
}

/// The first three fields are those of the [`Tunnel`].
pub struct Site {
    host: Host,
    port: u16,
    asked: Option<IpAddr>,
    /// Whether the broker has ended TLS for this host.
    is_tls: bool,
}

type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

enum Outcome {
    Tunnel(Tunnel, OnUpgrade),
    Forwarded(Forwarded),
    Answer(Response<String>, Turn),
}

/// An answer counts against its tenant until the last of it has been sent.
struct Unsent {
    text: String,
    _held: Option<(Turn, Place)>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

/// Runs a tunnel, and goes on with a conversation if its requests are to be read. Each future that an entry
/// passes through keeps room for it, so this one is boxed.
pub async fn carry(
    server: Arc<Server>,
    client: Client,
    (mut tunnel, mut stream): (Tunnel, Box<dyn Stream>),
    (tenant, place): (ActiveTenant, Place),
    mut entry: Box<Entry>,
) {
    let ending = tunnel.run(&tenant.dialer, &mut *stream, &mut entry).await;
    let Tunnel { host, port, asked, .. } = { tunnel };
    let mut site = Site { host, port, asked, is_tls: false };
    let (first, stream, is_http2): (_, Box<dyn Stream>, _) =
        match (ending, &tenant.dialer.rules.inspector) {
            (Ending::Http(first), _) => (first, stream, false),
            (Ending::Inspect(hello), Some(inspector)) => {
                entry.aim_at(&site.host, port);
                entry.allow();
                let replayed = Patient::new(hello, stream, Answers::default(), Duration::ZERO);
                match Box::pin(inspector.accept(&site.host, replayed)).await {
                    Ok(tls) => {
                        site.is_tls = true;
                        let is_http2 = tls.get_ref().1.alpn_protocol() == Some(HTTP2);
                        (Vec::new(), Box::new(tls), is_http2)
                    }
                    Err(refusal) => return entry.refuse(&refusal),
                }
            }
            (Ending::Closed | Ending::Inspect(_), _) => return,
        };
    // Each request gets a record and a place of its own, under the rules as they are by then.
    entry.discard();
    drop((tenant, place));
    let conversation =
        Conversation { server, client, role: Role::Site(site), pool: Pool::new(is_http2) };
    conversation.hold(first, stream).await;
}

impl Conversation {
    pub fn new(server: Arc<Server>, client: Client, role: Role) -> Self {
        Self { server, client, role, pool: Pool::default() }
    }

    /// `first` is what has been read from the stream already. The future is boxed, since a tunnel in
    /// one conversation can hold another.
    pub fn hold(self, first: Vec<u8>, stream: Box<dyn Stream>) -> BoxFuture<()> {
        let (this, answers) = (Arc::new(self), Answers::default());
        let half_closed = seconds(this.settings().0.half_closed_seconds);
        let stream = TokioIo::new(Patient::new(first, stream, answers.clone(), half_closed));
        let responder = Arc::clone(&this);
        let service = service_fn(move |request| Arc::clone(&responder).respond(request, &answers));
        if this.pool.offers_http2 {
            let mut http = http2::Builder::new(TokioExecutor::new());
            http.max_concurrent_streams(MAX_STREAMS)
                .max_send_buf_size(MAX_UNSENT_BYTES)
                .max_header_list_size(MAX_HEAD_BYTES as u32)
                .initial_stream_window_size(WINDOWS.0)
                .initial_connection_window_size(WINDOWS.1);
            return this.serve(http.serve_connection(stream, service), |serving| {
                serving.graceful_shutdown()
            });
        }
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(REQUEST_TIMEOUT)
            .preserve_header_case(true)
            .max_header_size(MAX_HEAD_BYTES)
            .max_buf_size(MAX_HEAD_BYTES);
        let serving = http.serve_connection(stream, service).with_upgrades();
        this.serve(serving, |serving| serving.graceful_shutdown())
    }

    /// HTTP/2 runs each request as a task of its own, so the future borrows nothing.
    fn respond(
        self: Arc<Self>,
        request: Request<Incoming>,
        answers: &Answers,
    ) -> BoxFuture<Result<Response<Body>, Infallible>> {
        let request = request.map(|body| match self.pool.offers_http2 {
            true => DrainedOnDrop(Some(body)).boxed(),
            false => body.boxed(),
        });
        // Such a client may have only the close to mark a body's end.
        if request.version() == Version::HTTP_10 {
            self.client.reset.arm();
        }
        let route = self.own_route(&request);
        // A call is costly, so it ends as soon as its caller seems to have left. A client that ends its
        // TLS has left too.
        let is_tls = matches!(self.role, Role::Site(Site { is_tls: true, .. }));
        let owed = (route.is_none() && !is_tls).then(|| answers.owe());
        Box::pin(async move {
            let until_sent = move |error| {
                let _owed = &owed;
                error
            };
            Ok(self.answer(request, route).await.map(|body| body.map_err(until_sent).boxed()))
        })
    }

    /// `shut_down` has it end after the requests that are open, once the broker drains or winds down.
    fn serve<F>(self: Arc<Self>, serving: F, shut_down: fn(Pin<&mut F>)) -> BoxFuture<()>
    where
        F: Future<Output = hyper::Result<()>> + Send + 'static,
    {
        Box::pin(async move {
            let (mut serving, mut closing) = (pin!(serving), self.client.closing.clone());
            let told_to_drain = async {
                let _ = closing.wait_for(|is_closing| *is_closing).await;
                // A client that has only just connected still gets its first answer. A broker that only
                // winds down goes on getting such clients, so it gives them longer.
                let pause = if self.server.is_draining() { 250 } else { 2000 };
                tokio::time::sleep(Duration::from_millis(pause)).await;
            };
            let outcome = tokio::select! {
                outcome = &mut serving => outcome,
                () = told_to_drain => {
                    shut_down(serving.as_mut());
                    serving.await
                }
            };
            if let Err(error) = outcome
                && error.is_parse()
            {
                self.record_bad_request(&error).await;
            }
        })
    }

    /// The limits and the redactor, which hold for every tenant.
    fn settings(&self) -> (policy::broker::Limits, Option<Arc<crate::answers::Sanitizer>>) {
        match &self.server.callers {
            Callers::ByToken(tenants) => tenants.shared_settings(),
            Callers::ByKernel(_) => Default::default(),
        }
    }

    /// hyper has answered it already. Only a caller that is known gets a record.
    async fn record_bad_request(&self, error: &hyper::Error) {
        let mut entry = Entry::new(self.via(), "");
        if self.client.identity.is_some() {
            let _ = self.server.admit(&self.client, None, &mut entry).await;
            entry.refuse(&Reason::BadRequest.because(format!("this is not HTTP/1: {error}")));
        }
    }

    fn via(&self) -> Via {
        if matches!(self.role, Role::Site(Site { asked: Some(_), .. })) {
            Via::Redirect
        } else {
            Via::Proxy
        }
    }

    /// Which of the broker's own routes a request is for, if it is for the broker.
    fn own_route(&self, request: &Request<Body>) -> Option<Via> {
        let Role::Proxy { own_port } = self.role else { return None };
        let route = calls::route(request.uri().path());
        // A client that has its proxy variables set sends even a call of ours through the proxy, and
        // may know us by any name.
        let is_ours = |to: &Authority| route.is_some() && to.port_u16() == Some(own_port);
        (request.method() != Method::CONNECT && request.uri().authority().is_none_or(is_ours))
            .then(|| route.unwrap_or(Via::Fetch))
    }

    async fn answer(&self, request: Request<Body>, route: Option<Via>) -> Response<Body> {
        let mut entry = Entry::new(route.unwrap_or(self.via()), request.method().as_str());
        entry.is_signed = route == Some(Via::Redact);
        // Only over HTTP/1 does hyper leave the body out by itself.
        let takes_no_body = request.method() == Method::HEAD && self.pool.offers_http2;
        let (mut response, held) = match self.attempt(request, route.is_some(), &mut entry).await {
            Ok((Outcome::Tunnel(tunnel, upgrade), tenant, place)) => {
                self.spawn_tunnel(tunnel, upgrade, (tenant, place), entry);
                return Response::new(full(""));
            }
            Ok((Outcome::Forwarded(forwarded), tenant, place)) => {
                return forwarded.relay(&tenant, self.client.clone(), entry, place);
            }
            Ok((Outcome::Answer(response, turn), _, place)) => (response, Some((turn, place))),
            Err(refusal) => {
                entry.refuse(&refusal);
                (refuse(&refusal, route.is_some()), None)
            }
        };
        if let Some(sanitizer) = entry.is_signed.then(|| self.settings().1).flatten() {
            sanitizer.sign(&mut response, &mut entry);
        }
        if takes_no_body {
            response.body_mut().clear();
        }
        response.map(|text| full(Bytes::from_owner(Unsent { text, _held: held })))
    }

    async fn attempt(
        &self,
        request: Request<Body>,
        is_call: bool,
        entry: &mut Entry,
    ) -> Result<(Outcome, ActiveTenant, Place), Refusal> {
        let headers = request.headers();
        let token = headers.get(header::AUTHORIZATION).filter(|_| is_call);
        let token = token.or(headers.get(header::PROXY_AUTHORIZATION));
        let (tenant, place) = self.server.admit(&self.client, token, entry).await?;
        let wanted =
            tenant.dialer.rules.hosts.policy.ask_seconds.and_then(|_| self.wanted(&request, entry));
        let tenant = match wanted.filter(|_| !is_call) {
            Some(Ask { host, port, wire, request, .. }) => {
                entry.aim_at(&host, port);
                entry.decision.carries = Some(Carried::from(wire).into());
                questions::await_answer(&self.server, tenant, (&host, port), request.map(|_| wire))
                    .await?
            }
            None => tenant,
        };
        let outcome = match &self.role {
            Role::Site(site) => {
                let url = site.url(&request, entry)?;
                Outcome::Forwarded(
                    forward::send((&tenant.dialer, &self.pool), (url, site.asked), request, entry)
                        .await?,
                )
            }
            Role::Proxy { .. } if request.method() == Method::CONNECT => {
                let tunnel = Box::pin(Tunnel::open(&tenant.dialer, &request, entry)).await?;
                Outcome::Tunnel(tunnel, hyper::upgrade::on(request))
            }
            Role::Proxy { .. } if is_call => {
                let turn = tenant.quota.turn().await?;
                let call = Call { tenant: &tenant, turn: &turn, entry };
                Outcome::Answer(Box::pin(call.answer(request)).await?, turn)
            }
            Role::Proxy { .. } => {
                let url = decide::parse(&request.uri().to_string(), None)?;
                Outcome::Forwarded(
                    forward::send((&tenant.dialer, &self.pool), (url, None), request, entry)
                        .await?,
                )
            }
        };
        Ok((outcome, tenant, place))
    }

    /// Where a request is for, if that can be read.
    fn wanted(&self, request: &Request<Body>, entry: &mut Entry) -> Option<Ask> {
        let method = Some(request.method()).filter(|method| *method != Method::CONNECT);
        let url = match (&self.role, method) {
            (Role::Site(site), _) => site.url(request, entry),
            (_, None) => decide::parse(&format!("https://{}", request.uri()), None),
            _ => decide::parse(&request.uri().to_string(), None),
        };
        Ask::of(&url.ok()?, method).ok()
    }

    fn spawn_tunnel(
        &self,
        tunnel: Tunnel,
        upgrade: OnUpgrade,
        (tenant, place): (ActiveTenant, Place),
        entry: Entry,
    ) {
        let client = Client { identity: Some(tenant.identity.clone()), ..self.client.clone() };
        let (server, connection) = (Arc::clone(&self.server), Arc::clone(&client.connection));
        let entry = Box::new(entry);
        let work = Box::pin(async move {
            if let Ok(upgraded) = upgrade.await {
                let stream = bare(upgraded);
                carry(server, client, (tunnel, stream), (tenant, place), entry).await;
            }
        });
        tokio::spawn(async move { connection.unless_evicted(work).await });
    }
}

/// The client's own stream, if all that was read from it has been used. Only a bare socket can be spliced.
fn bare(upgraded: Upgraded) -> Box<dyn Stream> {
    match upgraded.downcast::<TokioIo<Patient<Box<dyn Stream>>>>() {
        Ok(Parts { io, read_buf, .. }) => io.into_inner().into_stream(&read_buf),
        Err(upgraded) => Box::new(TokioIo::new(upgraded)),
    }
}

impl Site {
    /// The URL of a request that was sent as if to the site. The port is the connection's.
    ///
    /// In plain HTTP its `Host` decides, and is judged anew for each request, since another name may share
    /// the address. Under TLS, every name that it has must be the one of the handshake.
    fn url(&self, request: &Request<Body>, entry: &mut Entry) -> Result<Url, Refusal> {
        let bad = || Reason::BadRequest.because("the request's Host is not one valid host");
        let mut headers = request.headers().get_all(header::HOST).iter();
        let header =
            headers.next().map(|value| Authority::try_from(value.as_bytes()).map_err(|_| bad()));
        let mut named = request.uri().authority().cloned().map(Ok).into_iter().chain(header);
        let target = request.uri().path_and_query().map(|target| target.as_str());
        let (port, target) = (self.port, target.filter(|target| *target != "*").unwrap_or("/"));
        if !target.starts_with('/') || headers.next().is_some() {
            return Err(bad());
        }
        if !self.is_tls {
            let host = named
                .next()
                .transpose()?
                .map_or_else(|| self.host.to_string(), |to| to.host().into());
            return decide::parse(&format!("http://{host}:{port}{target}"), None);
        }
        let url = decide::parse(&format!("https://{}:{port}{target}", self.host), None)?;
        entry.aim(&url);
        for authority in named {
            let authority = authority?;
            let asked = Ask::of(&decide::parse(&format!("https://{authority}"), None)?, None)?;
            if asked.host != self.host || authority.port_u16().is_some_and(|named| named != port) {
                return Err(Reason::HostMismatch.because(format!(
                    "the request is for {authority}, on a connection to {}:{port}",
                    self.host
                )));
            }
        }
        Ok(url)
    }
}

fn refuse(Refusal { reason, message }: &Refusal, is_call: bool) -> Response<String> {
    let body = json!({ "error": reason, "message": message, "advice": reason.advice() });
    let mut response = json_response(&body);
    *response.status_mut() = reason.status();
    // Of a refused tunnel, most clients show only the status line.
    if let Ok(phrase) = ReasonPhrase::try_from(format!("Broker says {}", reason.name())) {
        response.extensions_mut().insert(phrase);
    }
    let challenge = HeaderValue::from_static("Basic realm=\"enforcer\"");
    match reason {
        Reason::Unauthenticated if is_call => {
            *response.status_mut() = StatusCode::UNAUTHORIZED;
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge)
        }
        Reason::Unauthenticated => {
            response.headers_mut().insert(header::PROXY_AUTHENTICATE, challenge)
        }
        Reason::RateLimit | Reason::ConcurrencyLimit => {
            response.headers_mut().insert(header::RETRY_AFTER, 1.into())
        }
        _ => None,
    };
    response
}
