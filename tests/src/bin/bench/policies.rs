//! The same policy for `enforcer` and for its peers: a broker, a resolver, a service, and filler.

use std::fmt::Write;
use std::net::Ipv4Addr;

use enforcer_tests::Cgroup;

use crate::worker::{BROKER, RESOLVER, SERVICE};

pub const PREFIX_LENGTH: u32 = 28;

/// Distinct networks, scattered over 32.0.0.0/3. Nothing is sent to them. Each `seed` gives others.
pub fn filler(count: u32, seed: u32) -> impl Iterator<Item = Ipv4Addr> {
    // An odd multiplier permutes the 2^23 places, and no two of those are adjacent.
    let place = move |index: u32| (index + (seed << 18)).wrapping_mul(2_654_435_761) % (1 << 23);
    (0..count).map(move |index| Ipv4Addr::from_bits(32 << 24 | place(index) << 6))
}

/// Each child of `/agents` is attached to, and is a workload.
pub fn ours(rules: u32, seed: u32, record: &str) -> String {
    let mut policy = format!(
        "version = 1\n[profiles.agent]\ncgroups = ['/agents/*']\nrecord = '{record}'\n\
         brokers = ['{BROKER}']\nresolvers = ['{RESOLVER}']\n\
         allow = [\n{{ to = '127.0.0.0/8', ports = [{}] }},\n",
        SERVICE.port()
    );
    for network in filler(rules - 1, seed) {
        let _ = writeln!(policy, "{{ to = '{network}/{PREFIX_LENGTH}', ports = [443] }},");
    }
    policy + "]\n"
}

/// It replaces the whole rule set at once.
pub fn nftables(rules: u32, seed: u32, cgroup: &Cgroup, conntrack: bool) -> String {
    let networks: Vec<_> =
        filler(rules - 1, seed).map(|network| format!("{network}/{PREFIX_LENGTH}")).collect();
    let path = cgroup.path().strip_prefix("/sys/fs/cgroup").expect("the usual cgroup mount");
    let level = path.iter().filter(|name| *name != "unified").count();
    let shortcut = if conntrack { "ct state established accept" } else { "" };
    let [broker, resolver, service] = [BROKER, RESOLVER, SERVICE].map(|endpoint| endpoint.port());
    format!(
        "flush ruleset
         table inet filter {{
             set web {{ type ipv4_addr; flags interval; elements = {{ {} }}; }}
             chain agent {{
                 ip daddr 127.0.0.1 tcp dport {broker} accept
                 ip daddr 127.0.0.1 th dport {resolver} accept
                 ip daddr 127.0.0.0/8 th dport {service} accept
                 ip daddr @web th dport 443 accept
                 reject
             }}
             chain output {{
                 type filter hook output priority filter
                 {shortcut}
                 socket cgroupv2 level {level} \"{}\" jump agent
             }}
         }}\n",
        networks.join(",\n"),
        path.display()
    )
}
