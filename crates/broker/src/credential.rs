//! A header that the broker adds to a request, and that the agent never sees.

use hyper::header::{HeaderName, HeaderValue};

pub struct Credential {
    pub header: HeaderName,
    pub value: HeaderValue,
    /// The value without its prefix, to be removed from any answer that quotes it.
    pub secret: String,
}
