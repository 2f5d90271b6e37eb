//! Accepts connections, and sends each request down one of the three ways in.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::config::Config;
use crate::dial::Dialer;
use crate::record::{Entry, Log, clipped};
use crate::refusal::{Reason, Refusal};
use crate::tunnel::Tunnel;
use crate::{fetch, forward, tenants, tunnel};

/// Beside tunnels, which count against their tenants.
const MAX_CONNECTIONS: usize = 4096;
const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_CALL_BYTES: usize = 1 << 20;
/// For a request's head, and again for a call's body.
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) type Body = BoxBody<Bytes, hyper::Error>;

pub struct Broker {
    config: Config,
    dialer: Dialer,
    log: Log,
}

enum Outcome {
    Tunnel(Tunnel),
    Forwarded(Response<Incoming>),
    Answer(Value),
}

impl Broker {
    /// `host` is this machine's own addresses. Call it inside the runtime.
    pub fn new(config: Config, host: Vec<IpAddr>, log: Log) -> Result<Self> {
        Ok(Self { dialer: Dialer::new(&config, host)?, config, log })
    }

    pub async fn serve(self, listener: TcpListener) -> Infallible {
        let (broker, places) = (Arc::new(self), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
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
            let _ = stream.set_nodelay(true);
            let (broker, own) = (Arc::clone(&broker), own.to_string());
            tokio::spawn(async move {
                let service = service_fn(|request| broker.answer(request, &own));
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
        own: &str,
    ) -> Result<Response<Body>, Infallible> {
        // A client that has its proxy variables set sends even a call of ours through the proxy.
        let is_call = request.method() != Method::CONNECT
            && request.uri().authority().is_none_or(|authority| authority == own);
        let via = match is_call {
            false => "proxy",
            true if request.uri().path().starts_with("/tools/") => "tool",
            true => "fetch",
        };
        let mut entry = Entry::new(&self.log, via, request.method().as_str());
        Ok(match self.attempt(request, is_call, &mut entry).await {
            Ok((Outcome::Tunnel(tunnel), place)) => {
                tokio::spawn(tunnel.run(entry, place));
                Response::new(full(""))
            }
            Ok((Outcome::Forwarded(response), place)) => forward::relay(response, entry, place),
            Ok((Outcome::Answer(answer), _)) => json_response(&answer),
            Err(refusal) => {
                entry.refuse(&refusal);
                refuse(&refusal, is_call)
            }
        })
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
        if request.method() == Method::CONNECT {
            return Ok((
                Outcome::Tunnel(tunnel::open(dialer, tenant, request, entry).await?),
                place,
            ));
        }
        if !is_call {
            return Ok((
                Outcome::Forwarded(forward::send(dialer, tenant, request, entry).await?),
                place,
            ));
        }

        let route = request.uri().path().to_owned();
        let errand = match (request.method(), route.strip_prefix("/tools/")) {
            // A page in a browser can reach a loopback port too, and always says where it is from.
            _ if request.headers().contains_key(header::ORIGIN) => {
                return Err(Reason::ForbiddenHeader.because("a web page may not call the broker"));
            }
            (&Method::POST, None) if route == "/fetch" => {
                read_json::<fetch::Asked>(request).await?.errand(tenant, entry)?
            }
            (&Method::POST, Some(name)) => {
                entry.decision.tool = Some(clipped(name));
                let names = || Vec::from_iter(tenant.tools.keys().cloned()).join(", ");
                let unknown = || Reason::UnknownTool.because(format!("the tools are: {}", names()));
                tenant.tools.get(name).ok_or_else(unknown)?.errand(read_json(request).await?)?
            }
            _ => {
                return Err(
                    Reason::BadRequest.because("the routes are POST /fetch and POST /tools/NAME")
                );
            }
        };
        entry.decision.method = clipped(errand.method.as_str());
        Ok((Outcome::Answer(errand.run(dialer, &config.limits, entry).await?), place))
    }
}

async fn read_json<T: DeserializeOwned>(request: Request<Incoming>) -> Result<T, Refusal> {
    let bad = |cause: &dyn std::fmt::Display| {
        Reason::BadRequest
            .because(format!("the body must be JSON of up to {MAX_CALL_BYTES} bytes: {cause}"))
    };
    let body =
        tokio::time::timeout(PATIENCE, Limited::new(request.into_body(), MAX_CALL_BYTES).collect());
    let bytes = body.await.map_err(|error| bad(&error))?.map_err(|error| bad(&error))?.to_bytes();
    serde_json::from_slice(if bytes.is_empty() { b"{}" } else { &bytes })
        .map_err(|error| bad(&error))
}

pub(crate) fn full(text: impl Into<Bytes>) -> Body {
    Full::new(text.into()).map_err(|never| match never {}).boxed()
}

fn json_response(value: &Value) -> Response<Body> {
    let mut response = Response::new(full(format!("{value}\n")));
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

fn refuse(Refusal { reason, message }: &Refusal, is_call: bool) -> Response<Body> {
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
