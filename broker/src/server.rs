//! Accepts connections, and sends each request to the proxy or to a route of our own.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::calls::{self, Call};
use crate::config::Config;
use crate::dial::{self, Dialer};
use crate::record::{Entry, Log};
use crate::refusal::{Reason, Refusal};
use crate::tunnel::Tunnel;
use crate::{forward, tenants, tunnel};

/// Beside tunnels, which count against their tenants.
const MAX_CONNECTIONS: usize = 4096;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// For a request's head, and again for a call's body.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) type Body = BoxBody<Bytes, hyper::Error>;

pub struct Broker {
    config: Config,
    dialer: Dialer,
    log: Log,
}

enum Outcome {
    Tunnel(Tunnel),
    Forwarded(Response<Incoming>),
    Answer(Response<String>, OwnedSemaphorePermit),
}

/// An answer counts against its tenant until the last of it has been sent.
struct Unsent {
    text: String,
    _places: Option<[OwnedSemaphorePermit; 2]>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

impl Broker {
    /// `host` is this machine's own addresses. Call it inside the runtime.
    pub fn new(config: Config, host: Vec<IpAddr>, log: Log) -> Result<Self> {
        Ok(Self { dialer: Dialer::new(&config, host)?, config, log })
    }

    pub async fn serve(self, listener: TcpListener) -> Infallible {
        let (broker, places) = (Arc::new(self), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        let _ = dial::tune(&listener);
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // Out of descriptors, most likely, until a connection ends.
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            let (Ok(place), Ok(own)) =
                (Arc::clone(&places).try_acquire_owned(), stream.local_addr())
            else {
                continue;
            };
            let broker = Arc::clone(&broker);
            tokio::spawn(async move {
                let service = service_fn(|request| broker.answer(request, own.port()));
                let mut http = http1::Builder::new();
                http.timer(TokioTimer::new())
                    .header_read_timeout(PATIENCE)
                    .max_buf_size(MAX_HEAD_BYTES);
                // A caller that leaves ends this, and with it whatever was being done for it.
                let _ = http.serve_connection(TokioIo::new(stream), service).with_upgrades().await;
                drop(place);
            });
        }
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        own_port: u16,
    ) -> Result<Response<Body>, Infallible> {
        let route = calls::route(request.uri().path());
        // A client that has its proxy variables set sends even a call of ours through the proxy, and
        // may know us by any name.
        let is_ours = |to: &Authority| route.is_some() && to.port_u16() == Some(own_port);
        let is_call =
            request.method() != Method::CONNECT && request.uri().authority().is_none_or(is_ours);
        let via = if is_call { route.unwrap_or("fetch") } else { "proxy" };
        let mut entry = Entry::new(&self.log, via, request.method().as_str());
        entry.is_signed = via == "redact";
        let (mut response, places) = match self.attempt(request, is_call, &mut entry).await {
            Ok((Outcome::Tunnel(tunnel), place)) => {
                tokio::spawn(tunnel.run(entry, place));
                return Ok(Response::new(full("")));
            }
            Ok((Outcome::Forwarded(response), place)) => {
                return Ok(forward::relay(response, entry, place));
            }
            Ok((Outcome::Answer(response, turn), place)) => (response, Some([turn, place])),
            Err(refusal) => {
                entry.refuse(&refusal);
                (refuse(&refusal, is_call), None)
            }
        };
        if let Some(sanitizer) = self.config.sanitizer.as_ref().filter(|_| entry.is_signed) {
            sanitizer.sign(&mut response, &mut entry);
        }
        Ok(response.map(|text| full(Bytes::from_owner(Unsent { text, _places: places }))))
    }

    async fn attempt(
        &self,
        request: Request<Incoming>,
        is_call: bool,
        entry: &mut Entry,
    ) -> Result<(Outcome, OwnedSemaphorePermit), Refusal> {
        let Self { config, dialer, .. } = self;
        let headers = request.headers();
        let token = headers.get(header::AUTHORIZATION).filter(|_| is_call);
        let token = token.or(headers.get(header::PROXY_AUTHORIZATION));
        let tenant = tenants::identify(&config.tenants, token, entry)?;
        let place = tenant.admit(Instant::now())?;
        let outcome = if request.method() == Method::CONNECT {
            Outcome::Tunnel(tunnel::open(dialer, tenant, request, entry).await?)
        } else if is_call {
            let turn = tenant.turn().await?;
            Outcome::Answer(Call { config, dialer, tenant, entry }.answer(request).await?, turn)
        } else {
            Outcome::Forwarded(forward::send(dialer, tenant, request, entry).await?)
        };
        Ok((outcome, place))
    }
}

pub(crate) fn full(text: impl Into<Bytes>) -> Body {
    Full::new(text.into()).map_err(|never| match never {}).boxed()
}

pub(crate) fn json_response(value: &Value) -> Response<String> {
    let mut response = Response::new(format!("{value}\n"));
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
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
