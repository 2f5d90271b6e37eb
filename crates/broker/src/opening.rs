//! Reads the first bytes of a connection, to learn its protocol and the name that it is for.

use policy::Wire;
use rustls::server::Acceptor;

use crate::refusal::{Reason, ReasonExt, Refusal};

const MAX_OPENING_BYTES: usize = 64 << 10;
const TLS_HANDSHAKE: [u8; 2] = [22, 3];

#[derive(Debug, PartialEq)]
pub enum Opening {
    /// With its server name, if it has one.
    Tls(Option<String>),
    Http,
    Other,
}

impl Opening {
    pub fn wire(&self) -> Wire {
        match self {
            Self::Tls(_) => Wire::Tls,
            Self::Http => Wire::Http,
            Self::Other => Wire::Tcp,
        }
    }
}

/// All that a client has sent so far. None of it has reached the site.
#[derive(Default)]
pub struct FirstBytes {
    pub bytes: Vec<u8>,
    hello: Option<Acceptor>,
    /// How many of the bytes `hello` has had.
    parsed: usize,
}

impl FirstBytes {
    /// `None` while more bytes are needed. Without `may_be_http`, that is only within a TLS hello, so
    /// that no other protocol is kept waiting.
    pub fn opening(&mut self, may_be_http: bool) -> Result<Option<Opening>, Refusal> {
        if self.bytes.len() > MAX_OPENING_BYTES && self.parsed > 0 {
            return Err(not_tls());
        }
        if self.bytes.starts_with(&TLS_HANDSHAKE) {
            return self.server_name();
        }
        if TLS_HANDSHAKE.starts_with(&self.bytes) {
            return Ok(None);
        }
        Ok(if may_be_http { self.request_line() } else { Some(Opening::Other) })
    }

    fn server_name(&mut self) -> Result<Option<Opening>, Refusal> {
        let acceptor = self.hello.get_or_insert_default();
        let mut new = &self.bytes[std::mem::replace(&mut self.parsed, self.bytes.len())..];
        while !new.is_empty() {
            acceptor.read_tls(&mut new).map_err(|_| not_tls())?;
            if let Some(accepted) = acceptor.accept().map_err(|_| not_tls())? {
                let named = accepted.client_hello().server_name().map(policy::host_name);
                return Ok(Some(Opening::Tls(
                    named.map(|name| name.ok_or_else(not_tls)).transpose()?,
                )));
            }
        }
        Ok(None)
    }

    fn request_line(&self) -> Option<Opening> {
        let method = self.bytes.iter().take_while(|byte| byte.is_ascii_uppercase()).count();
        if method == 0 || self.bytes.get(method).is_some_and(|byte| *byte != b' ') {
            return Some(Opening::Other);
        }
        let Some(end) = self.bytes.iter().position(|byte| *byte == b'\n') else {
            return (self.bytes.len() > MAX_OPENING_BYTES).then_some(Opening::Other);
        };
        let line = self.bytes[..end].trim_ascii_end();
        let is_http = line.ends_with(b" HTTP/1.1") || line.ends_with(b" HTTP/1.0");
        Some(if is_http { Opening::Http } else { Opening::Other })
    }
}

fn not_tls() -> Refusal {
    Reason::ServerName.because("the TLS handshake cannot be read")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_request_line_is_http_and_no_other_protocol_is_kept_waiting() {
        let opening = |bytes: &[u8], may_be_http| {
            FirstBytes { bytes: bytes.into(), ..FirstBytes::default() }.opening(may_be_http)
        };
        assert_eq!(opening(b"GET / HTTP/1.1\r\n", true), Ok(Some(Opening::Http)));
        assert_eq!(opening(b"GET /a-long-pa", true), Ok(None));
        assert_eq!(opening(b"GET /a-long-pa", false), Ok(Some(Opening::Other)));
        for other in [&b"SSH-2.0-"[..], b"GET key\r\n", b"PRI * HTTP/2.0\r\n", b"\0", b"\x16\0"] {
            assert_eq!(opening(other, true), Ok(Some(Opening::Other)), "{other:?}");
        }
        assert_eq!(opening(b"\x16", false), Ok(None));
        assert_eq!(opening(b"\x16\x03\x01\0\x04\x02\0\0\0", false), Err(not_tls()));
    }
}
