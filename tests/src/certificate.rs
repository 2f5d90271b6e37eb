//! Certificates for the lab's TLS servers.

use std::net::IpAddr;
use std::path::PathBuf;

use crate::{Lab, succeed, tool};

/// A self-signed certificate that all may read, and its key.
pub struct Certificate {
    pub path: PathBuf,
    pub key: PathBuf,
}

impl Certificate {
    /// Makes one for `address` and for `site.test`.
    pub fn new(lab: &Lab, address: IpAddr) -> Self {
        // Made first, so that all may read the certificate whatever the umask.
        let path = lab.write(&lab.unique("certificate.pem"), "");
        let key = path.with_extension("key");
        // In a proxy's tunnel to a bare address, npm checks the certificate against `localhost`.
        let request = format!(
            "req -x509 -days 1 -subj /CN=lab -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
             -addext basicConstraints=CA:FALSE \
             -addext subjectAltName=IP:{address},DNS:localhost,DNS:site.test"
        );
        let mut openssl = lab.command(tool("openssl", "openssl"));
        succeed(openssl.args(request.split(' ')).arg("-out").arg(&path).arg("-keyout").arg(&key));
        Self { path, key }
    }
}
