//! Has the controller look the receiver's name up, since that takes files which the audit cannot open.

use std::net::SocketAddr;
use std::sync::Arc;
use std::{fmt, io};

use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::NextTimeout;

use crate::protocol::{Controller, Question};

pub struct ByController(pub Arc<Controller>);

impl fmt::Debug for ByController {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ByController")
    }
}

impl Resolver for ByController {
    fn resolve(
        &self,
        _: &Uri,
        _: &Config,
        _: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let found: Vec<SocketAddr> = self.0.ask(&Question::Resolve).map_err(io::Error::other)?;
        let mut addresses = self.empty();
        // The list has a fixed size, and more addresses than that would never be tried.
        let _ = found.into_iter().try_for_each(|address| addresses.try_push(address));
        if addresses.is_empty() { Err(ureq::Error::HostNotFound) } else { Ok(addresses) }
    }
}
