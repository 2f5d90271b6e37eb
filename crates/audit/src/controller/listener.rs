//! The socket of the metrics server. The controller holds it, so it outlasts each audit process.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use tracing::warn;

/// Any local user can take a port, so a taken one must not keep the daemon from enforcing.
pub struct Listener {
    address: SocketAddr,
    bound: OnceLock<TcpListener>,
}

impl Listener {
    pub fn bind(address: SocketAddr) -> Result<Self> {
        let listener = Self { address, bound: OnceLock::new() };
        match listener.get() {
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                warn!("cannot listen on {address} yet, and will keep trying: {error}");
            }
            bound => _ = bound.with_context(|| format!("cannot listen on {address}"))?,
        }
        Ok(listener)
    }

    /// Tries to bind again, if that has not worked yet.
    pub(super) fn get(&self) -> io::Result<&TcpListener> {
        if let Some(bound) = self.bound.get() {
            return Ok(bound);
        }
        let bound = TcpListener::bind(self.address)?;
        bound.set_nonblocking(true)?;
        Ok(self.bound.get_or_init(|| bound))
    }
}
