//! Where exports go and with which headers, from the flag and OpenTelemetry's variables.
//!
//! Any of these values may hold a secret, so an error names the setting and never quotes it.

use anyhow::{Context, Result};
use percent_encoding::percent_decode_str;
use ureq::http::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

const ROUTE: &str = "/v1/logs";
const LOGS_ENDPOINT: &str = "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT";
const BASE_ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const HEADERS: [&str; 2] = ["OTEL_EXPORTER_OTLP_LOGS_HEADERS", "OTEL_EXPORTER_OTLP_HEADERS"];

pub struct Endpoint {
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
}

impl Endpoint {
    /// `None` if neither the flag nor the environment names one.
    pub fn find(flag: Option<&str>, env: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let set = |name| Some((name, env(name).filter(|value| !value.is_empty())?));
        let flag = flag.map(|url| ("--otlp", url.to_owned()));
        let Some((source, text)) =
            flag.or_else(|| [LOGS_ENDPOINT, BASE_ENDPOINT].into_iter().find_map(set))
        else {
            return Ok(None);
        };
        let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.with_context(|| {
            format!(
                "cannot use {source}: it is not an HTTP or HTTPS URL\n\
                 help: write one such as http://127.0.0.1:4318"
            )
        })?;
        if source == BASE_ENDPOINT || (source != LOGS_ENDPOINT && url.path() == "/") {
            url.set_path(&format!("{}{ROUTE}", url.path().trim_end_matches('/')));
        }
        let headers = HEADERS.into_iter().find_map(set).map(|(source, text)| {
            headers(&text).with_context(|| {
                format!(
                    "cannot use {source}: it is not a list of headers\n\
                     help: write NAME=VALUE,NAME=VALUE, with each value percent-encoded"
                )
            })
        });
        Ok(Some(Self { url, headers: headers.transpose()?.unwrap_or_default() }))
    }

    /// Looks the receiver's name up.
    pub(crate) fn addresses(&self) -> std::io::Result<Vec<std::net::SocketAddr>> {
        self.url.socket_addrs(|| None)
    }

    pub(super) fn is_secure(&self) -> bool {
        self.url.scheme() == "https"
    }

    /// The part of the URL that may be shown.
    pub(super) fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}

fn headers(list: &str) -> Option<HeaderMap> {
    let header = |pair: &str| {
        let (name, value) = pair.split_once('=')?;
        let value: Vec<u8> = percent_decode_str(value.trim()).collect();
        let mut value = HeaderValue::try_from(value).ok()?;
        value.set_sensitive(true);
        Some((HeaderName::try_from(name.trim()).ok()?, value))
    };
    list.split(',').filter(|pair| !pair.trim().is_empty()).map(header).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(flag: Option<&str>, env: &[(&str, &str)]) -> Result<Option<Endpoint>> {
        Endpoint::find(flag, |name| Some(env.iter().find(|pair| pair.0 == name)?.1.to_owned()))
    }

    #[test]
    fn the_most_specific_setting_names_the_url() {
        let url = |flag, env| find(flag, env).unwrap().map(|endpoint| endpoint.url.to_string());
        let both = [(BASE_ENDPOINT, "http://base/otlp/"), (LOGS_ENDPOINT, "http://logs")];
        assert_eq!(url(Some("http://flag:4318"), &both).unwrap(), "http://flag:4318/v1/logs");
        assert_eq!(url(Some("https://flag/in"), &both).unwrap(), "https://flag/in");
        assert_eq!(url(None, &both).unwrap(), "http://logs/");
        assert_eq!(url(None, &both[..1]).unwrap(), "http://base/otlp/v1/logs");
        assert_eq!(url(None, &[(BASE_ENDPOINT, "")]), None);
    }

    #[test]
    fn headers_for_logs_replace_the_general_ones() {
        let env = [(HEADERS[0], "a = x%20y==, b=2,"), (HEADERS[1], "c=3")];
        let headers = find(Some("http://flag"), &env).unwrap().unwrap().headers;
        assert_eq!((headers.len(), headers["a"].as_bytes()), (2, &b"x y=="[..]));
    }

    #[test]
    fn a_bad_setting_is_named_and_never_shown() {
        let cases = [("secret:4317", ""), ("http://a", "secret"), ("http://a", "a=secret%0Ab")];
        for (url, headers) in cases {
            let error = format!("{:#}", find(Some(url), &[(HEADERS[1], headers)]).err().unwrap());
            let source = if headers.is_empty() { "--otlp" } else { HEADERS[1] };
            assert!(error.contains(source) && !error.contains("secret"), "{error}");
        }
    }
}
