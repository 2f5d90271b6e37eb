//! Serves `/metrics`, `/healthz` and `/readyz`, on a thread of its own.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use nix::sys::resource::{Resource, getrlimit};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::health::State;
use crate::metrics::Source;
use crate::protocol::{Controller, Question};

/// Past this many, the oldest connection is closed, so idle ones cannot lock a health probe out.
const MAX_CONNECTIONS: u64 = 64;
/// Any local user can connect, so connections may hold only one in this many of our descriptors.
const DESCRIPTOR_SHARE: u64 = 16;
const CONNECTION_LIFE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(250);
const TEXT: &str = "text/plain; charset=utf-8";
const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A status, a content type and a body.
type Reply = (StatusCode, &'static str, String);

/// Waits until the controller has the port, which another process may be holding.
async fn listener(controller: &Controller) -> TcpListener {
    loop {
        if let Ok(((), Some(socket))) = controller.ask_with_file(&Question::Listener)
            && let Ok(listener) = TcpListener::from_std(socket.into())
        {
            return listener;
        }
        tokio::time::sleep(RETRY).await;
    }
}

pub fn serve(controller: Arc<Controller>, metrics: Source) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let routes = Arc::new((metrics, controller));
    let (descriptors, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let max_connections = (descriptors / DESCRIPTOR_SHARE).clamp(1, MAX_CONNECTIONS) as usize;
    let accept = async move {
        let listener = listener(&routes.1).await;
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

fn route(path: &str, metrics: &Source, controller: &Controller) -> Result<Reply> {
    let state: State = controller.ask(&Question::Health)?;
    Ok(match path {
        "/metrics" => {
            (StatusCode::OK, METRICS, metrics.render(&state, &controller.ask(&Question::Counted)?)?)
        }
        "/readyz" if state.ready => (StatusCode::OK, TEXT, "ok\n".into()),
        "/healthz" if state.problems().is_empty() => (StatusCode::OK, TEXT, "ok\n".into()),
        "/readyz" | "/healthz" => {
            (StatusCode::SERVICE_UNAVAILABLE, TEXT, state.problems().join("\n") + "\n")
        }
        _ => (StatusCode::NOT_FOUND, TEXT, "try /metrics, /healthz or /readyz\n".into()),
    })
}

fn respond(path: &str, metrics: &Source, controller: &Controller) -> Response<String> {
    let failure = |error| (StatusCode::INTERNAL_SERVER_ERROR, TEXT, format!("{error:#}\n"));
    let (status, kind, body) = route(path, metrics, controller).unwrap_or_else(failure);
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
