//! The DNS servers that this host is set up to use.

use std::net::IpAddr;

use resolv_conf::{Config, ScopedIp};

/// The name servers in `/etc/resolv.conf`, in order. There are none if the file cannot be read.
pub fn resolvers() -> Vec<IpAddr> {
    name_servers(&std::fs::read("/etc/resolv.conf").unwrap_or_default())
}

/// Lines that do not parse are skipped, as libc skips them. So is an address with a zone, such as
/// `fe80::1%eth0`, since a rule for it would hold on every interface.
fn name_servers(file: &[u8]) -> Vec<IpAddr> {
    let (config, _errors) = Config::parse_with_errors(file);
    let has_no_zone = |server: &ScopedIp| !matches!(server, ScopedIp::V6(_, Some(_)));
    config.nameservers.into_iter().filter(has_no_zone).map(IpAddr::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_line_hides_no_server_and_a_zone_is_never_dropped_from_one() {
        let file = b"# \xff\nnameserver 192.0.2.1 # first\noptions new-one\nnameserver junk\n\
            nameserver fe80::1%eth0\nnameserver\t2001:db8::53\nnameserver 192.0.2.2 192.0.2.3\n";
        let expected = ["192.0.2.1", "2001:db8::53", "192.0.2.2"];
        assert_eq!(name_servers(file), expected.map(|text| text.parse::<IpAddr>().unwrap()));
    }
}
