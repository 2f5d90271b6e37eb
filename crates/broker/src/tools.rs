//! `POST /tools/NAME`: a fixed request, into which a caller can put only checked arguments.

use std::collections::BTreeMap;

use hyper::Method;
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use policy::broker::ArgumentType;
use policy::{HostRule, Site};
use serde_json::{Map, Value};

use crate::credential::Credential;
use crate::decide;
use crate::outbound_request::OutboundRequest;
use crate::refusal::{Reason, ReasonExt, Refusal};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const MAX_WORD_BYTES: usize = 128;

pub struct Tool {
    /// Its origin and method, which is all that it may visit.
    pub rule: [HostRule; 1],
    pub template: String,
    arguments: BTreeMap<String, ArgumentType>,
    pub credential: Option<Credential>,
}

impl Tool {
    /// The parser has checked that `template` and `arguments` fit each other.
    pub fn new(
        origin: Site,
        method: Method,
        template: String,
        arguments: BTreeMap<String, ArgumentType>,
        credential: Option<Credential>,
    ) -> Self {
        let rule = [HostRule { methods: vec![method], ..origin.into() }];
        Self { rule, template, arguments, credential }
    }

    /// Arguments that have no place in the path make up a JSON body.
    pub fn outbound_request(
        &self,
        mut given: Map<String, Value>,
    ) -> Result<OutboundRequest<'_>, Refusal> {
        let usage = || {
            let each = self
                .arguments
                .iter()
                .map(|(name, kind)| format!("{name} ({kind:?})").to_lowercase());
            Reason::BadArgument
                .because(format!("it takes exactly: {}", Vec::from_iter(each).join(", ")))
        };
        if given.len() != self.arguments.len() {
            return Err(usage());
        }
        let mut path = self.template.clone();
        for (name, kind) in &self.arguments {
            let text =
                given.get(name).and_then(|value| argument_text(*kind, value)).ok_or_else(usage)?;
            let place = format!("{{{name}}}");
            if path.contains(&place) {
                // Braces are escaped too, so a value cannot hold another's place.
                path = path.replace(&place, &utf8_percent_encode(&text, ESCAPED).to_string());
                given.remove(name);
            }
        }
        let [HostRule { host: site, methods, .. }] = &self.rule;
        let scheme = if site.plain { "http" } else { "https" };
        let (mut headers, mut body) = (HeaderMap::new(), String::new());
        if !given.is_empty() {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            body = Value::Object(given).to_string();
        }
        Ok(OutboundRequest {
            rules: Some(&self.rule),
            method: methods[0].clone(),
            url: decide::parse(&format!("{scheme}://{}:{}{path}", site.hosts, site.port), None)?,
            headers,
            body,
            credential: self.credential.as_ref(),
            strip_html: false,
            // A redirect would take its credential out of its template.
            may_follow: false,
        })
    }
}

/// The value as text, if it has the expected type.
fn argument_text(expected: ArgumentType, value: &Value) -> Option<String> {
    let is_word = |text: &&str| {
        text.len() <= MAX_WORD_BYTES
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
            && !text.trim_matches('.').is_empty()
    };
    match expected {
        ArgumentType::Integer => value.as_u64().map(|number| number.to_string()),
        ArgumentType::Word => value.as_str().filter(is_word).map(str::to_owned),
        ArgumentType::Text => value.as_str().map(str::to_owned),
    }
}
