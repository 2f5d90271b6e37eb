//! The proxy for requests that it can read: plain HTTP with its WebSockets, or an https URL sent without a tunnel.

use std::net::IpAddr;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{CONNECTION, HeaderMap, HeaderValue, UPGRADE};
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use policy::broker::seconds;
use url::Url;

use crate::client::Client;
use crate::decide::Ask;
use crate::dial::{Dialer, SiteConnection};
use crate::message::{Body, full};
use crate::quota::Place;
use crate::record::Entry;
use crate::refusal::{Reason, ReasonExt, Refusal};
use crate::splice::splice;
use crate::tenant::ActiveTenant;

const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// All that passes under a rule with methods or paths. Some servers take those from other headers,
/// such as `X-HTTP-Method-Override` and `X-Original-URL`.
const USUAL: [&str; 8] = [
    "accept",
    "authorization",
    "cache-control",
    "content-",
    "cookie",
    "if-",
    "range",
    "user-agent",
];

/// A site's answer, whose body is still to come.
pub struct Forwarded {
    response: Response<Incoming>,
    /// The client's side, if the site has agreed to a WebSocket.
    upgrade: Option<OnUpgrade>,
}

/// `asked` is the address that a redirected client connected to.
pub async fn send(
    dialer: &Dialer,
    (url, asked): (Url, Option<IpAddr>),
    mut request: Request<Incoming>,
    entry: &mut Entry,
) -> Result<Forwarded, Refusal> {
    entry.aim(&url);
    let target = dialer.decide(Ask::of(&url, Some(request.method()))?)?;
    // After any other upgrade, such as to HTTP/2, the client could name another host.
    let upgrade = (target.is_whole && is_websocket(request.headers()))
        .then(|| hyper::upgrade::on(&mut request));
    strip(request.headers_mut(), upgrade.is_some());
    // The site gets the target as it was sent. Under a rule with paths, it gets the path that was judged.
    let mut path = if target.is_whole { request.uri().path() } else { url.path() }.to_owned();
    path.extend(request.uri().query().map(|query| format!("?{query}")));
    if !target.is_whole {
        keep_only_the_usual(request.headers_mut());
    }
    let mut response =
        dialer.send(&target, (&path, asked), request.map(BodyExt::boxed), entry).await?;
    let has_switched = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if has_switched && (upgrade.is_none() || !is_websocket(response.headers())) {
        return Err(
            Reason::Unreachable.because("the site switched to a protocol that was not asked for")
        );
    }
    strip(response.headers_mut(), has_switched);
    entry.answered(response.status().as_u16());
    Ok(Forwarded { response, upgrade: upgrade.filter(|_| has_switched) })
}

impl Forwarded {
    /// Passes the answer on. Its record is written, and its place freed, when the body or the WebSocket ends.
    pub fn relay(
        self,
        tenant: &ActiveTenant,
        client: Client,
        mut entry: Entry,
        place: Place,
    ) -> Response<Body> {
        let Self { mut response, upgrade } = self;
        let connection = response.extensions_mut().remove::<SiteConnection>();
        let Some(upgrade) = upgrade else {
            return response.map(|body| {
                let counted = body.map_frame(move |frame| {
                    // The closure must own all of `entry`, and not only the field that it changes.
                    let (entry, _held) = (&mut entry, (&place, &connection));
                    entry.decision.bytes += frame.data_ref().map_or(0, |data| data.len() as u64);
                    frame
                });
                counted.boxed()
            });
        };
        let (site, half_closed) =
            (hyper::upgrade::on(&mut response), tenant.dialer.rules.limits.half_closed_seconds);
        tokio::spawn(async move {
            let (client, mut entry, _held) = (client, entry, (place, connection));
            let work = async {
                if let Ok((ours, theirs)) = tokio::try_join!(upgrade, site) {
                    let (mut ours, theirs) = (TokioIo::new(ours), Box::new(TokioIo::new(theirs)));
                    // A WebSocket has its own way to say that it is complete.
                    let _ = splice(
                        &mut ours,
                        theirs,
                        &[],
                        seconds(half_closed),
                        &mut entry.decision.bytes,
                    )
                    .await;
                }
            };
            client.connection.unless_evicted(work).await;
        });
        response.map(|_| full(""))
    }
}

fn is_websocket(headers: &HeaderMap) -> bool {
    headers
        .get(UPGRADE)
        .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

fn keep_only_the_usual(headers: &mut HeaderMap) {
    let is_usual = |name: &str| USUAL.iter().any(|start| name.starts_with(start));
    for name in Vec::from_iter(headers.keys().filter(|name| !is_usual(name.as_str())).cloned()) {
        headers.remove(name);
    }
}

fn strip(headers: &mut HeaderMap, is_upgrade: bool) {
    let listed = headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed: Vec<_> =
        listed.flat_map(|list| list.split(',')).map(|name| name.trim().to_owned()).collect();
    for name in listed.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    if is_upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
}
