//! A request that the broker is to make, as `/fetch` and the tools describe it.

use hyper::{HeaderMap, Method};
use policy::HostRule;
use url::Url;

use crate::credential::Credential;

pub struct OutboundRequest<'a> {
    /// A tool's own rule. Otherwise the tenant's apply.
    pub rules: Option<&'a [HostRule]>,
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: String,
    /// Sent to the first origin only, and dropped once a redirect leaves that origin.
    pub credential: Option<&'a Credential>,
    pub strip_html: bool,
    /// Whether to follow redirects, as far as `limits.redirects` allows.
    pub may_follow: bool,
}
