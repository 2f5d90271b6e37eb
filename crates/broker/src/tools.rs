//! `POST /tools/NAME`: a fixed request, into which a caller can put only checked arguments.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use hyper::Method;
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use policy::Site;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::config::Credential;
use crate::decide::{self, Rule};
use crate::fetch::Errand;
use crate::refusal::{Reason, ReasonExt, Refusal};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const MAX_WORD_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Not negative.
    Integer,
    /// Letters, digits, `-`, `_` and `.`, and not dots alone.
    Word,
    Text,
}

pub struct Tool {
    /// Its origin and method, which is all that it may visit.
    pub rule: [Rule; 1],
    pub template: String,
    arguments: BTreeMap<String, Kind>,
    pub credential: Option<Credential>,
}

impl Tool {
    pub fn new(
        origin: Site,
        method: Method,
        template: String,
        arguments: BTreeMap<String, Kind>,
        credential: Option<Credential>,
    ) -> Result<Self> {
        ensure!(template.starts_with('/'), "the path does not start with `/`");
        let (path, query) = template.split_once('?').unwrap_or((&template, ""));
        for (part, in_path) in [(path, true), (query, false)] {
            for place in part.split('{').skip(1) {
                let (name, _) = place.split_once('}').context("the path has a `{` with no `}`")?;
                let kind =
                    arguments.get(name).with_context(|| format!("`arguments` lacks {name:?}"))?;
                ensure!(
                    !(in_path && *kind == Kind::Text),
                    "{name} is text, and a server may read a `/` in that as a step of the path\n\
                     help: make it a `word` or an `integer`, or put it in the query"
                );
            }
        }
        let homeless = arguments.keys().find(|name| !template.contains(&format!("{{{name}}}")));
        if let Some(name) = homeless.filter(|_| [Method::GET, Method::HEAD].contains(&method)) {
            anyhow::bail!("{name} has no place in the path, and a {method} has no body");
        }
        let rule = [Rule { site: origin, methods: vec![method], paths: Vec::new() }];
        Ok(Self { rule, template, arguments, credential })
    }

    /// Arguments that have no place in the path make up a JSON body.
    pub fn errand(&self, mut given: Map<String, Value>) -> Result<Errand<'_>, Refusal> {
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
            let text = given.get(name).and_then(|value| kind.check(value)).ok_or_else(usage)?;
            let place = format!("{{{name}}}");
            if path.contains(&place) {
                // Braces are escaped too, so a value cannot hold another's place.
                path = path.replace(&place, &utf8_percent_encode(&text, ESCAPED).to_string());
                given.remove(name);
            }
        }
        let [Rule { site, methods, .. }] = &self.rule;
        let scheme = if site.plain { "" } else { "https://" };
        let (mut headers, mut body) = (HeaderMap::new(), String::new());
        if !given.is_empty() {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            body = Value::Object(given).to_string();
        }
        Ok(Errand {
            rules: &self.rule,
            method: methods[0].clone(),
            url: decide::parse(&format!("{scheme}{site}{path}"), None)?,
            headers,
            body,
            credential: self.credential.as_ref(),
            strip_html: false,
            // A redirect would take its credential out of its template.
            may_follow: false,
        })
    }
}

impl Kind {
    fn check(self, value: &Value) -> Option<String> {
        let is_word = |text: &&str| {
            text.len() <= MAX_WORD_BYTES
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
                && !text.trim_matches('.').is_empty()
        };
        match self {
            Self::Integer => value.as_u64().map(|number| number.to_string()),
            Self::Word => value.as_str().filter(is_word).map(str::to_owned),
            Self::Text => value.as_str().map(str::to_owned),
        }
    }
}
