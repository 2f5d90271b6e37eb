//! Destination NAT on the lab's host, as kube-proxy sets it up for a Service.

use std::net::SocketAddr;

use enforcer_tests::Lab;

pub fn dnat(lab: &Lab, from: SocketAddr, to: SocketAddr) {
    let (family, address, port) =
        (if from.is_ipv4() { "ip" } else { "ip6" }, from.ip(), from.port());
    lab.nft(&format!(
        "table {family} service {{
            chain output {{
                type nat hook output priority -100
                {family} daddr {address} tcp dport {port} dnat to {to}
                {family} daddr {address} udp dport {port} dnat to {to}
            }}
        }}\n"
    ));
}
