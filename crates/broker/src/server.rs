//! Accepts connections, and sends each request to the proxy or to a route of our own.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hyper::body::{Bytes, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use policy::Classifier;
use policy::broker::seconds;
use records::Via;
use rustix::process::{Resource, getrlimit};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};

use crate::backlog::{self, Backlog};
use crate::calls::{self, Call};
use crate::config::Config;
use crate::dial::{self, Dialer};
use crate::message::{Body, REQUEST_TIMEOUT, full, json_response};
use crate::quota::{Place, Quota, Turn};
use crate::record::{Entry, Log};
use crate::refusal::{Reason, ReasonExt, Refusal};
use crate::tenants::ActiveTenant;
use crate::tunnel::Tunnel;
use crate::waiting::{Connection, WaitingList};
use crate::{descriptors, forward, tenants, tunnel};

const MAX_HEAD_BYTES: usize = 64 << 10;

pub struct Broker {
    /// Its tenants have moved to `tenants`.
    config: Config,
    dialling: Arc<dial::Settings>,
    tenants: Vec<ActiveTenant>,
    /// For the records of callers that have no valid token.
    strangers: Backlog,
    waiting: Arc<WaitingList>,
    warnings: Vec<String>,
}

enum Outcome {
    Tunnel(Tunnel),
    Forwarded(Response<Incoming>),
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

impl Broker {
    /// `host` is this machine's own addresses. Call it inside the runtime.
    pub fn new(mut config: Config, host: Vec<IpAddr>, log: Log) -> Result<Self> {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 30) as usize;
        let wanted: Vec<_> = config.tenants.iter().map(|tenant| tenant.concurrency).collect();
        let shares = descriptors::share_out(limit, &wanted)?;
        let dialling = Arc::new(config.dial_settings(host));
        let (mut writer, mut warnings) = (backlog::Writer::new(), config.warnings());
        let mut tenants = Vec::new();
        for (settings, share) in config.tenants.drain(..).zip(shares.tenants) {
            if share.concurrency < settings.concurrency {
                warnings.push(format!(
                    "the tenant {:?} gets a concurrency of {} and not {}, since the limit of open \
                     files is {limit}\nhelp: raise the hard limit, with `ulimit -Hn` or `LimitNOFILE=`",
                    settings.name, share.concurrency, settings.concurrency
                ));
            }
            tenants.push(ActiveTenant {
                quota: Quota::new(share.concurrency, settings.requests_per_second),
                dialer: Dialer::new(Arc::clone(&dialling), share.dials),
                backlog: writer.backlog(share.concurrency),
                settings,
            });
        }
        let (strangers, waiting) =
            (writer.backlog(0), WaitingList::new(shares.waiting_connections));
        writer.start(move |decision| log(decision))?;
        Ok(Self { config, dialling, tenants, strangers, waiting, warnings })
    }

    /// A function that replaces the address classes while the broker serves.
    pub fn class_setter(&self) -> impl Fn(Classifier) + Send + use<> {
        let dialling = Arc::clone(&self.dialling);
        move |classes| dialling.set_classes(classes)
    }

    /// Those of [`Config::warnings`], and the settings that this process has too few files for.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub async fn serve(self, listener: TcpListener) -> Infallible {
        let broker = Arc::new(self);
        let _ = dial::tune(&listener, seconds(broker.config.limits.stalled_seconds));
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // Out of descriptors, most likely, until a connection ends.
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            tokio::spawn(Arc::clone(&broker).converse(stream, broker.waiting.accept()));
            // The connection that made room for this one should close before the next is accepted.
            tokio::task::yield_now().await;
        }
    }

    async fn converse(self: Arc<Self>, stream: TcpStream, connection: Arc<Connection>) {
        let Ok(own) = stream.local_addr() else { return };
        let service = service_fn(|request| self.answer(request, &connection, own.port()));
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(REQUEST_TIMEOUT)
            .max_header_size(MAX_HEAD_BYTES)
            .max_buf_size(MAX_HEAD_BYTES);
        tokio::select! {
            // A caller that leaves ends this, and with it whatever was being done for it.
            _ = http.serve_connection(TokioIo::new(stream), service).with_upgrades() => {}
            () = connection.evicted() => {}
        }
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        connection: &Arc<Connection>,
        own_port: u16,
    ) -> Result<Response<Body>, Infallible> {
        let route = calls::route(request.uri().path());
        // A client that has its proxy variables set sends even a call of ours through the proxy, and
        // may know us by any name.
        let is_ours = |to: &Authority| route.is_some() && to.port_u16() == Some(own_port);
        let is_call =
            request.method() != Method::CONNECT && request.uri().authority().is_none_or(is_ours);
        let via = if is_call { route.unwrap_or(Via::Fetch) } else { Via::Proxy };
        let mut entry = Entry::new(via, request.method().as_str());
        entry.is_signed = via == Via::Redact;
        let (mut response, held) =
            match self.attempt(request, connection, is_call, &mut entry).await {
                Ok((Outcome::Tunnel(tunnel), place)) => {
                    tokio::spawn(tunnel.run(
                        entry,
                        place,
                        seconds(self.config.limits.half_closed_seconds),
                    ));
                    return Ok(Response::new(full("")));
                }
                Ok((Outcome::Forwarded(response), place)) => {
                    return Ok(forward::relay(response, entry, place));
                }
                Ok((Outcome::Answer(response, turn), place)) => (response, Some((turn, place))),
                Err(refusal) => {
                    entry.refuse(&refusal);
                    (refuse(&refusal, is_call), None)
                }
            };
        if let Some(sanitizer) = self.config.sanitizer.as_ref().filter(|_| entry.is_signed) {
            sanitizer.sign(&mut response, &mut entry);
        }
        Ok(response.map(|text| full(Bytes::from_owner(Unsent { text, _held: held }))))
    }

    async fn attempt(
        &self,
        request: Request<Incoming>,
        connection: &Arc<Connection>,
        is_call: bool,
        entry: &mut Entry,
    ) -> Result<(Outcome, Place), Refusal> {
        let headers = request.headers();
        let token = headers.get(header::AUTHORIZATION).filter(|_| is_call);
        let tenant = self.admit(token.or(headers.get(header::PROXY_AUTHORIZATION)), entry).await?;
        let place = Place::new(tenant.quota.place()?, connection.admit());
        let outcome = if request.method() == Method::CONNECT {
            Outcome::Tunnel(tunnel::open(tenant, request, entry).await?)
        } else if is_call {
            let turn = tenant.quota.turn().await?;
            let call = Call { config: &self.config, tenant, turn: &turn, entry };
            Outcome::Answer(call.answer(request).await?, turn)
        } else {
            Outcome::Forwarded(forward::send(tenant, request, entry).await?)
        };
        Ok((outcome, place))
    }

    /// Finds the caller's tenant and checks its rate. Either way, the entry gets its slot in the log.
    async fn admit(
        &self,
        token: Option<&HeaderValue>,
        entry: &mut Entry,
    ) -> Result<&ActiveTenant, Refusal> {
        let (backlog, refusal) = match tenants::identify(&self.tenants, token, entry) {
            Ok(tenant) if tenant.quota.rate.check().is_ok() => {
                entry.slot = Some(tenant.backlog.reserve().await?);
                return Ok(tenant);
            }
            Ok(tenant) => {
                (&tenant.backlog, Reason::RateLimit.because("too many requests in the last second"))
            }
            Err(refusal) => (&self.strangers, refusal),
        };
        entry.slot = Some(backlog.reserve_for_refusal());
        Err(refusal)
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
