//! The HTTP bodies that the broker builds, and how long it waits for a caller's request.

use std::time::Duration;

use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::Response;
use hyper::body::Bytes;
use hyper::header::{self, HeaderValue};
use serde_json::Value;

/// For a request's head, and again for a call's body.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub type Body = BoxBody<Bytes, hyper::Error>;

pub fn full(text: impl Into<Bytes>) -> Body {
    Full::new(text.into()).map_err(|never| match never {}).boxed()
}

pub fn json_response(value: &Value) -> Response<String> {
    let mut response = Response::new(format!("{value}\n"));
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
