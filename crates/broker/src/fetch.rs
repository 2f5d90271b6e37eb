//! `POST /fetch`: checks the caller's JSON, and turns it into a request for the broker to make.

use std::collections::BTreeMap;

use hyper::header::HeaderMap;
use serde::Deserialize;

use crate::decide;
use crate::outbound_request::OutboundRequest;
use crate::record::{Entry, clipped};
use crate::refusal::{Reason, ReasonExt, Refusal};
use crate::tenant::Tenant;

/// The only headers that a caller may set. A list of the harmful ones would always miss some.
const CALLERS_HEADERS: [&str; 5] =
    ["accept", "accept-language", "content-type", "if-modified-since", "if-none-match"];

/// The body of a `POST /fetch`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FetchCall {
    url: String,
    method: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(default)]
    body: String,
    #[serde(default)]
    strip_html: bool,
}

impl FetchCall {
    pub fn outbound_request<'a>(
        self,
        tenant: &'a Tenant,
        entry: &mut Entry,
    ) -> Result<OutboundRequest<'a>, Refusal> {
        let method = self.method.as_deref().unwrap_or("GET").trim().to_ascii_uppercase();
        entry.decision.method = clipped(&method);
        let method = method.parse().map_err(|error| Reason::BadRequest.because(error))?;
        let url = decide::parse(&self.url, None)?;
        entry.aim(&url);
        let mut headers = HeaderMap::new();
        for (name, value) in self.headers {
            let Some(name) =
                CALLERS_HEADERS.into_iter().find(|known| known.eq_ignore_ascii_case(&name))
            else {
                let message = format!("a caller may set only {}", CALLERS_HEADERS.join(", "));
                return Err(Reason::ForbiddenHeader.because(message));
            };
            headers.insert(name, value.parse().map_err(|error| Reason::BadRequest.because(error))?);
        }
        let is_for_url =
            |site: &policy::Site| decide::decide(&[site.clone().into()], None, &url).is_ok();
        let credential = tenant
            .credentials
            .iter()
            .find(|(site, _)| is_for_url(site))
            .map(|(_, credential)| credential);
        let Self { body, strip_html, .. } = self;
        Ok(OutboundRequest {
            rules: None,
            method,
            url,
            headers,
            body,
            credential,
            strip_html,
            may_follow: true,
        })
    }
}
