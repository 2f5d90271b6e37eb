//! Looks upstream proxies up, since the kernel must know which addresses a broker may use.
//!
//! The names come from the policy or from the caller of `run`, and never from a workload.

use std::collections::BTreeMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use policy::proxy_authority;
use url::Url;

const REFRESH_INTERVAL: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// How long a round waits for a proxy's first addresses. It waits for no later look-up.
const FIRST_TIMEOUT: Duration = Duration::from_secs(6);
/// A proxy's earlier addresses stay, up to this many, since tunnels may still lead through them.
const MAX_ADDRESSES: usize = 32;

#[derive(Default)]
pub struct Proxies(BTreeMap<String, Proxy>);

#[derive(Default)]
struct Proxy {
    /// The latest first.
    addresses: Vec<SocketAddr>,
    asked: Option<Instant>,
    asking: Option<JoinHandle<Vec<SocketAddr>>>,
}

impl Proxies {
    pub fn addresses(&mut self, proxy: &Url) -> Vec<SocketAddr> {
        let authority = proxy_authority(proxy);
        if let Ok(address) = authority.parse() {
            return vec![address];
        }
        let known = self.0.entry(authority.clone()).or_default();
        let interval = if known.addresses.is_empty() { RETRY_INTERVAL } else { REFRESH_INTERVAL };
        if known.asking.is_none() && known.asked.is_none_or(|asked| asked.elapsed() > interval) {
            let look_up = move || authority.to_socket_addrs().into_iter().flatten().collect();
            known.asking = thread::Builder::new().name("upstream".into()).spawn(look_up).ok();
            let (is_first, now) = (known.asked.is_none(), *known.asked.insert(Instant::now()));
            while is_first
                && now.elapsed() < FIRST_TIMEOUT
                && known.asking.as_ref().is_some_and(|asking| !asking.is_finished())
            {
                thread::sleep(Duration::from_millis(1));
            }
        }
        let found =
            known.asking.take_if(|asking| asking.is_finished()).and_then(|asked| asked.join().ok());
        // An answer with nothing new changes nothing, so that no table is loaded for it.
        if let Some(found) =
            found.filter(|found| !found.iter().all(|new| known.addresses.contains(new)))
        {
            known.addresses.retain(|old| !found.contains(old));
            known.addresses.splice(..0, found);
            known.addresses.truncate(MAX_ADDRESSES);
        }
        known.addresses.clone()
    }
}
