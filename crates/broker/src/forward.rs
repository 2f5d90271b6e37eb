//! The proxy for requests that it can read: plain HTTP, or an https URL sent without a tunnel.

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{CONNECTION, HeaderMap};
use hyper::{Request, Response};

use crate::decide;
use crate::dial::SiteConnection;
use crate::message::Body;
use crate::quota::Place;
use crate::record::Entry;
use crate::refusal::Refusal;
use crate::tenants::ActiveTenant;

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

pub async fn send(
    ActiveTenant { settings, dialer, .. }: &ActiveTenant,
    mut request: Request<Incoming>,
    entry: &mut Entry,
) -> Result<Response<Incoming>, Refusal> {
    let url = decide::parse(&request.uri().to_string(), None)?;
    entry.aim(&url);
    let target = decide::decide(&settings.rules, Some(request.method()), &url)?;
    strip(request.headers_mut());
    if decide::decide(&settings.rules, None, &url).is_err() {
        keep_only_the_usual(request.headers_mut());
    }
    let mut response = dialer.send(&target, &url, request.map(BodyExt::boxed), entry).await?;
    strip(response.headers_mut());
    entry.answered(response.status().as_u16());
    Ok(response)
}

/// Passes the answer on. Its record is written, and its place freed, when the body ends.
pub fn relay(mut response: Response<Incoming>, mut entry: Entry, place: Place) -> Response<Body> {
    let connection = response.extensions_mut().remove::<SiteConnection>();
    response.map(|body| {
        let counted = body.map_frame(move |frame| {
            // The closure must own all of `entry`, and not only the field that it changes.
            let (entry, _held) = (&mut entry, (&place, &connection));
            entry.decision.bytes += frame.data_ref().map_or(0, |data| data.len() as u64);
            frame
        });
        counted.boxed()
    })
}

fn keep_only_the_usual(headers: &mut HeaderMap) {
    let is_usual = |name: &str| USUAL.iter().any(|start| name.starts_with(start));
    for name in Vec::from_iter(headers.keys().filter(|name| !is_usual(name.as_str())).cloned()) {
        headers.remove(name);
    }
}

fn strip(headers: &mut HeaderMap) {
    let listed = headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed: Vec<_> =
        listed.flat_map(|list| list.split(',')).map(|name| name.trim().to_owned()).collect();
    for name in listed.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}
