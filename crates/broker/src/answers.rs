//! `POST /redact`, and the tools whose results are redacted too.

use std::sync::Arc;

use hyper::Response;
use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use redact::{CHECKSUM_HEADER, Key, Redactor};

use crate::quota::Turn;
use crate::record::Entry;
use crate::refusal::{Reason, ReasonExt, Refusal};

/// `withheld` if the body is the standard refusal, and otherwise `passed`.
const RESULT: HeaderName = HeaderName::from_static("x-sanitize-result");

pub struct Sanitizer {
    pub redactor: Redactor,
    pub key: Key,
}

impl Sanitizer {
    pub async fn clean(
        self: &Arc<Self>,
        answer: Bytes,
        turn: &Turn,
        entry: &mut Entry,
    ) -> Result<Response<String>, Refusal> {
        let this = Arc::clone(self);
        let work = move || anyhow::Ok(this.redactor.redact(redact::as_text(&answer)?));
        let clean = turn.run_blocking(work).await?;
        let clean = clean.map_err(|error| Reason::Binary.because(error))?;
        entry.decision.redactions = Some(clean.counts);
        if clean.withheld {
            entry.refuse(
                &Reason::Withheld.because("what the rules left still looks full of secrets"),
            );
        }
        let kind = if clean.is_json { "application/json" } else { "text/plain; charset=utf-8" };
        let result = if clean.withheld { "withheld" } else { "passed" };
        let mut response = Response::new(clean.text);
        for (name, value) in [(CONTENT_TYPE, kind), (RESULT, result)] {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        Ok(response)
    }

    pub fn sign(&self, response: &mut Response<String>, entry: &mut Entry) {
        let checksum = self.key.sign(response.body().as_bytes());
        let name = CHECKSUM_HEADER.parse::<HeaderName>().ok();
        response.headers_mut().extend(name.zip(checksum.parse().ok()));
        entry.decision.checksum = Some(checksum);
    }
}
