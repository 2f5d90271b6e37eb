//! Which headers pass between a client and a site.

use std::collections::BTreeSet;

use hyper::header::{CONNECTION, HeaderMap, HeaderValue, TE, UPGRADE};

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

/// All that passes under a rule with methods or paths, unless the broker has ended TLS.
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

/// With these in its name, a header can give some server another method, path or host to act on, as do
/// `X-HTTP-Method-Override`, `X-Original-URL`, `X-Forwarded-Host` and WebDAV's `Destination`.
const REROUTING: [&str; 11] = [
    "override",
    "rewrite",
    "original",
    "forwarded",
    "destination",
    "method",
    "url",
    "uri",
    "path",
    "host",
    "prefix",
];

pub fn is_websocket(headers: &HeaderMap) -> bool {
    headers
        .get(UPGRADE)
        .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

pub fn keep_only_the_usual(headers: &mut HeaderMap) {
    remove(headers, |name| !USUAL.iter().any(|start| name.starts_with(start)));
}

/// An API's own headers have to pass, so over HTTPS it is the harmful ones that are listed. Many servers
/// read `_` as `-`.
pub fn remove_rerouting(headers: &mut HeaderMap) {
    remove(headers, |name| {
        !name.starts_with("access-control-")
            && name.split(['-', '_', '.']).any(|word| REROUTING.contains(&word))
    });
}

pub fn remove(headers: &mut HeaderMap, is_unwanted: impl Fn(&str) -> bool) {
    for name in Vec::from_iter(headers.keys().filter(|name| is_unwanted(name.as_str())).cloned()) {
        headers.remove(name);
    }
}

/// Removes those that are about one connection. gRPC servers demand `TE: trailers`, so that stays.
pub fn strip(headers: &mut HeaderMap, is_upgrade: bool) {
    let takes_trailers = headers.get(TE).is_some_and(|value| value == "trailers");
    let lists = headers.get_all(CONNECTION).iter().map(HeaderValue::as_bytes);
    let names = lists.flat_map(|list| list.split(|byte| *byte == b','));
    let listed = BTreeSet::from_iter(names.map(|name| name.trim_ascii().to_ascii_lowercase()));
    remove(headers, |name| HOP_BY_HOP.contains(&name) || listed.contains(name.as_bytes()));
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if is_upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_that_connection_lists_is_removed_whatever_else_is_in_the_list() {
        let mut headers = HeaderMap::new();
        headers.insert(CONNECTION, HeaderValue::from_bytes(b"\xe9,\tX-One ,x-two").unwrap());
        for name in ["x-one", "x-two", "x-three", "keep-alive"] {
            headers.insert(name, 1.into());
        }
        strip(&mut headers, false);
        assert_eq!(Vec::from_iter(headers.keys()), ["x-three"]);
    }
}
