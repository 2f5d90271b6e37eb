//! Serves `/metrics`, `/healthz` and `/readyz`, on a thread of its own.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use nix::sys::resource::{Resource, getrlimit};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tracing::warn;

use super::health::Health;
use super::metrics::Source;

/// Past this many, the oldest connection is closed, so idle ones cannot lock a health probe out.
const MAX_CONNECTIONS: u64 = 64;
/// Any local user can connect, so connections may hold only one in this many of our descriptors.
const DESCRIPTOR_SHARE: u64 = 16;
const CONNECTION_LIFE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(250);
const TEXT: &str = "text/plain; charset=utf-8";
const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Any local user can take a port, so a taken one must not keep the daemon from enforcing.
pub struct Listener {
    address: SocketAddr,
    bound: Option<std::net::TcpListener>,
}

impl Listener {
    pub fn bind(address: SocketAddr) -> Result<Self> {
        let bound = match std::net::TcpListener::bind(address) {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                warn!("cannot listen on {address} yet, and will keep trying: {error}");
                None
            }
            bound => Some(bound.with_context(|| format!("cannot listen on {address}"))?),
        };
        Ok(Self { address, bound })
    }

    async fn open(self) -> TcpListener {
        let adopt = |it: std::net::TcpListener| {
            it.set_nonblocking(true).and_then(|()| TcpListener::from_std(it))
        };
        let mut listener = self.bound.and_then(|it| adopt(it).ok());
        loop {
            if let Some(listener) = listener {
                return listener;
            }
            tokio::time::sleep(RETRY).await;
            listener = TcpListener::bind(self.address).await.ok();
        }
    }
}

pub fn serve(listener: Listener, metrics: Source, health: Arc<Health>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let routes = Arc::new((metrics, health));
    let (descriptors, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let max_connections = (descriptors / DESCRIPTOR_SHARE).clamp(1, MAX_CONNECTIONS) as usize;
    let accept = async move {
        let listener = listener.open().await;
        let (mut tasks, mut oldest_first) = (JoinSet::new(), std::collections::VecDeque::new());
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(RETRY).await;
                continue;
            };
            let routes = Arc::clone(&routes);
            let service = service_fn(move |request| {
                let response = respond(request.uri().path(), &routes.0, &routes.1);
                std::future::ready(Ok::<_, Infallible>(response))
            });
            let mut builder = http1::Builder::new();
            builder.keep_alive(false).max_buf_size(16 << 10);
            let connection = builder.serve_connection(TokioIo::new(stream), service);
            oldest_first.push_back(tasks.spawn(tokio::time::timeout(CONNECTION_LIFE, connection)));
            while tasks.try_join_next().is_some() {}
            oldest_first.retain(|task| !task.is_finished());
            if oldest_first.len() > max_connections {
                oldest_first.pop_front().inspect(|task| task.abort());
                // Its descriptor is closed only when the task next runs.
                tokio::task::yield_now().await;
            }
        }
    };
    std::thread::Builder::new().name("http".into()).spawn(move || runtime.block_on(accept))?;
    Ok(())
}

fn respond(path: &str, metrics: &Source, health: &Health) -> Response<String> {
    let state = health.read();
    let (status, kind, body) = match path {
        "/metrics" => match metrics.render() {
            Ok(text) => (StatusCode::OK, METRICS, text),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, TEXT, format!("{error:#}\n")),
        },
        "/readyz" if state.ready => (StatusCode::OK, TEXT, "ok\n".into()),
        "/healthz" if state.problems().is_empty() => (StatusCode::OK, TEXT, "ok\n".into()),
        "/readyz" | "/healthz" => {
            (StatusCode::SERVICE_UNAVAILABLE, TEXT, state.problems().join("\n") + "\n")
        }
        _ => (StatusCode::NOT_FOUND, TEXT, "try /metrics, /healthz or /readyz\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
