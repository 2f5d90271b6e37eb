//! How this host looks names up: `/etc/resolv.conf` and `/etc/hosts`.

use std::fs::{self, File};
use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use nix::net::if_::if_nametoindex;
use resolv_conf::{Config, ScopedIp};
use serde::{Deserialize, Serialize};

const FILES: [&str; 2] = ["/etc/resolv.conf", "/etc/hosts"];
/// Of each file. The longest lists that block advertisers take a few megabytes.
const MAX_FILE_BYTES: u64 = 32 << 20;
/// The C library uses no more.
const MAX_SERVERS: usize = 3;
const DNS_PORT: u16 = 53;

#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(default)]
pub struct ResolverConfig {
    /// In order. A link-local one has its scope.
    pub servers: Vec<SocketAddr>,
    /// In lower case, with no final dot.
    pub search: Vec<String>,
    pub timeout_seconds: u32,
    /// The text of `/etc/hosts`.
    pub hosts: String,
}

/// Reads the files again whenever they have changed.
#[derive(Default)]
pub struct ResolverFiles(Option<([Option<Stamp>; 2], Arc<ResolverConfig>)>);

type Stamp = (u64, u64, u64, i64, i64);

impl ResolverFiles {
    /// A file that cannot be read counts as empty, as it does for the C library.
    pub fn current(&mut self) -> Arc<ResolverConfig> {
        let stamp = |file: fs::Metadata| {
            (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec())
        };
        let stamps = FILES.map(|path| fs::metadata(path).ok().map(stamp));
        self.0.take_if(|(read, _)| *read != stamps);
        let read = || {
            let [resolv_conf, hosts] = FILES.map(read);
            let hosts = String::from_utf8_lossy(&hosts).into_owned();
            (stamps, Arc::new(ResolverConfig { hosts, ..parse(&resolv_conf) }))
        };
        Arc::clone(&self.0.get_or_insert_with(read).1)
    }
}

fn read(path: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
    bytes
}

/// Lines that do not parse are skipped, as the C library skips them.
fn parse(file: &[u8]) -> ResolverConfig {
    let (config, _errors) = Config::parse_with_errors(file);
    let server = |server: &ScopedIp| match server {
        ScopedIp::V6(address, Some(zone)) => {
            let index = zone.parse().ok().or_else(|| if_nametoindex(zone.as_str()).ok())?;
            Some(SocketAddrV6::new(*address, DNS_PORT, 0, index).into())
        }
        _ => match IpAddr::from(server).to_canonical() {
            address if address.is_unspecified() => Some((Ipv4Addr::LOCALHOST, DNS_PORT).into()),
            address => Some((address, DNS_PORT).into()),
        },
    };
    let mut servers: Vec<_> =
        config.nameservers.iter().filter_map(server).take(MAX_SERVERS).collect();
    if servers.is_empty() {
        servers.push((Ipv4Addr::LOCALHOST, DNS_PORT).into());
    }
    let search = config.get_last_search_or_domain();
    let search = search.map(|domain| domain.trim_end_matches('.').to_ascii_lowercase());
    let search = search.filter(|domain| !domain.is_empty()).collect();
    ResolverConfig { servers, search, timeout_seconds: config.timeout, hosts: String::new() }
}

/// The name servers in `/etc/resolv.conf`, in order, less those that have a zone.
#[deprecated = "use `ResolverFiles`, which keeps a server's zone"]
pub fn resolvers() -> Vec<IpAddr> {
    let (config, _errors) = Config::parse_with_errors(&read(FILES[0]));
    let has_no_zone = |server: &ScopedIp| !matches!(server, ScopedIp::V6(_, Some(_)));
    config.nameservers.into_iter().filter(has_no_zone).map(IpAddr::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_line_hides_no_server_and_a_zone_is_never_dropped_from_one() {
        let file = b"# \xff\nnameserver 192.0.2.1 # first\noptions new-one\nnameserver junk\n\
            nameserver fe80::1%lo\nnameserver\t2001:db8::53\nsearch Corp.Example. .\n";
        let expected = ["192.0.2.1:53", "[fe80::1%1]:53", "[2001:db8::53]:53"];
        assert_eq!(parse(file).servers, expected.map(|text| text.parse().unwrap()));
        assert_eq!(parse(file).search, ["corp.example"]);
        assert_eq!(parse(b"").servers, ["127.0.0.1:53".parse().unwrap()]);
    }
}
