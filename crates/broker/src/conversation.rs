//! Serves HTTP on one connection, and sends each request to the proxy or to a route of our own.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::body::{Bytes, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use policy::broker::seconds;
use records::Via;
use serde_json::json;
use url::{Host, Url};

use crate::calls::{self, Call};
use crate::client::Client;
use crate::decide;
use crate::dial::Stream;
use crate::forward::{self, Forwarded};
use crate::message::{Body, REQUEST_TIMEOUT, full, json_response};
use crate::patient::{Answers, Patient};
use crate::quota::{Place, Turn};
use crate::record::Entry;
use crate::refusal::{Reason, ReasonExt, Refusal};
use crate::server::{Callers, Server};
use crate::tenant::ActiveTenant;
use crate::tunnel::{Ending, Tunnel};

const MAX_HEAD_BYTES: usize = 64 << 10;

pub struct Conversation {
    pub server: Arc<Server>,
    pub client: Client,
    pub role: Role,
}

/// What the client takes the broker for.
pub enum Role {
    Proxy {
        own_port: u16,
    },
    /// The site itself, inside a tunnel or after a redirect. The fields are those of the [`Tunnel`].
    Site {
        host: Host,
        port: u16,
        asked: Option<IpAddr>,
    },
}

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

impl Role {
    pub fn inside(tunnel: &Tunnel) -> Self {
        Self::Site { host: tunnel.host.clone(), port: tunnel.port, asked: tunnel.asked }
    }
}

impl Conversation {
    /// `first` is what has been read from the stream already. The future is boxed, since a tunnel in
    /// one conversation can hold another.
    pub fn hold(
        self,
        first: Vec<u8>,
        stream: Box<dyn Stream>,
    ) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        Box::pin(async move {
            let (answers, mut draining) = (Answers::default(), self.client.draining.clone());
            let half_closed = seconds(self.settings().0.half_closed_seconds);
            let stream = Patient::new(first, stream, answers.clone(), half_closed);
            let service = service_fn(|request| {
                let route = self.own_route(&request);
                // A call is costly, so it ends as soon as its caller seems to have left.
                let owed = route.is_none().then(|| answers.owe());
                let answer = self.answer(request, route);
                async move {
                    let until_sent = move |error| {
                        let _owed = &owed;
                        error
                    };
                    Ok::<_, Infallible>(answer.await.map(|body| body.map_err(until_sent)))
                }
            });
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new())
                .header_read_timeout(REQUEST_TIMEOUT)
                .preserve_header_case(true)
                .max_header_size(MAX_HEAD_BYTES)
                .max_buf_size(MAX_HEAD_BYTES);
            let mut serving =
                pin!(http.serve_connection(TokioIo::new(stream), service).with_upgrades());
            let told_to_drain = async {
                let _ = draining.wait_for(|is_draining| *is_draining).await;
                // A client that has only just connected still gets its first answer.
                tokio::time::sleep(std::time::Duration::from_millis(250)).await;
            };
            let outcome = tokio::select! {
                outcome = &mut serving => outcome,
                () = told_to_drain => {
                    serving.as_mut().graceful_shutdown();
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
        if matches!(self.role, Role::Site { asked: Some(_), .. }) {
            Via::Redirect
        } else {
            Via::Proxy
        }
    }

    /// Which of the broker's own routes a request is for, if it is for the broker.
    fn own_route(&self, request: &Request<Incoming>) -> Option<Via> {
        let Role::Proxy { own_port } = self.role else { return None };
        let route = calls::route(request.uri().path());
        // A client that has its proxy variables set sends even a call of ours through the proxy, and
        // may know us by any name.
        let is_ours = |to: &Authority| route.is_some() && to.port_u16() == Some(own_port);
        (request.method() != Method::CONNECT && request.uri().authority().is_none_or(is_ours))
            .then(|| route.unwrap_or(Via::Fetch))
    }

    async fn answer(&self, request: Request<Incoming>, route: Option<Via>) -> Response<Body> {
        let mut entry = Entry::new(route.unwrap_or(self.via()), request.method().as_str());
        entry.is_signed = route == Some(Via::Redact);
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
        response.map(|text| full(Bytes::from_owner(Unsent { text, _held: held })))
    }

    async fn attempt(
        &self,
        request: Request<Incoming>,
        is_call: bool,
        entry: &mut Entry,
    ) -> Result<(Outcome, ActiveTenant, Place), Refusal> {
        let headers = request.headers();
        let token = headers.get(header::AUTHORIZATION).filter(|_| is_call);
        let token = token.or(headers.get(header::PROXY_AUTHORIZATION));
        let (tenant, place) = self.server.admit(&self.client, token, entry).await?;
        let outcome = match &self.role {
            Role::Site { host, port, asked } => {
                let url = url_at_site(&request, host, *port)?;
                Outcome::Forwarded(
                    forward::send(&tenant.dialer, (url, *asked), request, entry).await?,
                )
            }
            Role::Proxy { .. } if request.method() == Method::CONNECT => {
                let tunnel = Tunnel::open(&tenant.dialer, &request, entry).await?;
                Outcome::Tunnel(tunnel, hyper::upgrade::on(request))
            }
            Role::Proxy { .. } if is_call => {
                let turn = tenant.quota.turn().await?;
                let call = Call { tenant: &tenant, turn: &turn, entry };
                Outcome::Answer(call.answer(request).await?, turn)
            }
            Role::Proxy { .. } => {
                let url = decide::parse(&request.uri().to_string(), None)?;
                Outcome::Forwarded(
                    forward::send(&tenant.dialer, (url, None), request, entry).await?,
                )
            }
        };
        Ok((outcome, tenant, place))
    }

    fn spawn_tunnel(
        &self,
        tunnel: Tunnel,
        upgrade: OnUpgrade,
        (tenant, place): (ActiveTenant, Place),
        mut entry: Entry,
    ) {
        let client = Client { identity: Some(tenant.identity.clone()), ..self.client.clone() };
        let (server, connection) = (Arc::clone(&self.server), Arc::clone(&client.connection));
        let work = async move {
            // All of it moves in, so that the broker has not drained before this ends.
            let client = client;
            let Ok(upgraded) = upgrade.await else { return };
            let (mut stream, role) = (TokioIo::new(upgraded), Role::inside(&tunnel));
            if let Ending::Http(first) = tunnel.run(&tenant.dialer, &mut stream, &mut entry).await {
                entry.discard();
                drop(place);
                Conversation { server, client, role }.hold(first, Box::new(stream)).await;
            }
        };
        tokio::spawn(async move { connection.unless_evicted(work).await });
    }
}

/// The URL of a request that was sent as if to the site. Its `Host` decides, and is judged anew for
/// each request, since another name may share the address. The port is the connection's.
fn url_at_site(request: &Request<Incoming>, host: &Host, port: u16) -> Result<Url, Refusal> {
    let bad = || Reason::BadRequest.because("the request's Host is not one valid host");
    let mut named = request.headers().get_all(header::HOST).iter();
    let authority = match (request.uri().authority(), named.next(), named.next()) {
        (Some(authority), ..) => Some(authority.clone()),
        (None, value, None) => {
            value.map(|value| value.as_bytes().try_into().map_err(|_| bad())).transpose()?
        }
        _ => return Err(bad()),
    };
    let host = authority.map_or_else(|| host.to_string(), |authority| authority.host().to_owned());
    let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
    decide::parse(
        &format!("http://{host}:{port}{}", if target == "*" { "/" } else { target }),
        None,
    )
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
