//! What the docs say of host rules and grants. It uses none of the product's code.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use enforcer_tests::address::*;
use fastrand::Rng;

use crate::model::sinks::PORTS;

/// Each name has one address, so that a connection has one place to arrive. Two names share theirs.
pub const ZONE: [(&str, IpAddr); 6] = [
    ("one.test", OTHER_PUBLIC_V4),
    ("a.one.test", PUBLIC_V4),
    ("b.one.test", PUBLIC_V6),
    ("shared.two.test", PUBLIC_V4),
    ("db.two.test", PRIVATE_V4),
    ("db6.two.test", PRIVATE_V6),
];
const WILDCARDS: [&str; 3] = ["*.one.test", ".one.test", "*.two.test"];

#[derive(Clone)]
struct HostRule {
    pattern: &'static str,
    port: u16,
    /// Its `networks` hold the zone's private addresses.
    is_internal: bool,
}

/// One profile, and the grants that its broker must hold.
#[derive(Default)]
pub struct Profile {
    host_rules: Vec<HostRule>,
    deny_hosts: Option<&'static str>,
    allow: Option<SocketAddr>,
    deny: Option<IpAddr>,
    /// The names that each address was given for, the latest first.
    pub grants: BTreeMap<SocketAddr, Vec<&'static str>>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Lookup {
    Answered,
    NameRefused,
    /// The name is allowed, but not the address that it leads to.
    AddressRefused,
}

/// How a connection gets to its listener.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Route {
    Direct,
    /// Through the broker, as this name.
    Tunnel(&'static str),
}

impl Profile {
    pub fn has_broker(&self) -> bool {
        !self.host_rules.is_empty()
    }

    /// Answers a query for the family of the name's address, and makes its grants.
    pub fn look_up(&mut self, name: &'static str, address: IpAddr) -> Lookup {
        if self.rules_for(name).next().is_none() {
            return Lookup::NameRefused;
        }
        let open = PORTS.map(|port| SocketAddr::new(address, port)).into_iter();
        let open: Vec<_> = open.filter(|to| self.allows(Route::Tunnel(name), *to)).collect();
        for to in &open {
            let names = self.grants.entry(*to).or_default();
            names.retain(|known| *known != name);
            names.insert(0, name);
        }
        if open.is_empty() { Lookup::AddressRefused } else { Lookup::Answered }
    }

    /// The way that a new connection takes, if it has any.
    pub fn route(&self, to: SocketAddr) -> Option<Route> {
        let granted = self.grants.get(&to).map(|names| Route::Tunnel(names[0]));
        self.allows(Route::Direct, to).then_some(Route::Direct).or(granted)
    }

    pub fn allows(&self, route: Route, to: SocketAddr) -> bool {
        let is_private = [PRIVATE_V4, PRIVATE_V6].contains(&to.ip());
        let opens = |rule: &HostRule| rule.port == to.port() && (rule.is_internal || !is_private);
        self.deny != Some(to.ip())
            && match route {
                Route::Direct => self.allow == Some(to),
                Route::Tunnel(name) => self.rules_for(name).any(opens),
            }
    }

    fn rules_for(&self, name: &str) -> impl Iterator<Item = &HostRule> {
        let is_denied = self.deny_hosts.is_some_and(|pattern| matches(pattern, name));
        self.host_rules.iter().filter(move |rule| !is_denied && matches(rule.pattern, name))
    }

    /// The kernel keeps one name for each grant, and the next broker knows no other.
    pub fn lose_broker(&mut self) {
        self.grants.values_mut().for_each(|names| names.truncate(1));
    }

    /// Makes one random change, and returns the addresses whose grants end with it.
    pub fn change(&mut self, rng: &mut Rng) -> Vec<SocketAddr> {
        match rng.u32(..16) {
            _ if !self.has_broker() => (0..3).for_each(|_| self.add_host_rule(rng)),
            0..5 => self.add_host_rule(rng),
            5..9 => drop(self.host_rules.remove(rng.usize(..self.host_rules.len()))),
            9 => self.host_rules.clear(),
            10..12 => self.deny_hosts = self.deny_hosts.xor(Some(pattern(rng))),
            12..14 => self.deny = self.deny.xor(Some(destination(rng).ip())),
            _ => self.allow = Some(destination(rng)).filter(|_| rng.u32(..4) != 0),
        }
        let mut ended = Vec::new();
        for (to, mut names) in std::mem::take(&mut self.grants) {
            names.retain(|name| self.allows(Route::Tunnel(name), to));
            if names.is_empty() {
                ended.push(to);
            } else {
                self.grants.insert(to, names);
            }
        }
        ended
    }

    fn add_host_rule(&mut self, rng: &mut Rng) {
        let (pattern, port) = (pattern(rng), destination(rng).port());
        self.host_rules.retain(|rule| (rule.pattern, rule.port) != (pattern, port));
        self.host_rules.push(HostRule { pattern, port, is_internal: rng.bool() });
    }

    /// Its keys in a policy file.
    pub fn text(&self) -> String {
        let rule = |HostRule { pattern, port, is_internal }: &HostRule| {
            let networks =
                if *is_internal { r#", networks = ["10.0.0.0/24", "fd10::/64"]"# } else { "" };
            format!("{{ host = \"tcp://{pattern}:{port}\"{networks} }}")
        };
        let allow = |to: SocketAddr| {
            format!(
                "allow = [{{ to = \"{}\", ports = [{}], protocols = [\"tcp\"] }}]\n",
                to.ip(),
                to.port()
            )
        };
        let rules = Vec::from_iter(self.host_rules.iter().map(rule)).join(", ");
        let keys = [
            Some(format!("allow_hosts = [{rules}]\n")),
            self.deny_hosts
                .filter(|_| self.has_broker())
                .map(|it| format!("deny_hosts = [\"{it}\"]\n")),
            self.allow.map(allow),
            self.deny.map(|address| format!("deny = [\"{address}\"]\n")),
        ];
        keys.into_iter().flatten().collect()
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    match pattern.strip_prefix('*') {
        Some(suffix) => name.ends_with(suffix),
        None if pattern.starts_with('.') => format!(".{name}").ends_with(pattern),
        None => name == pattern,
    }
}

fn pattern(rng: &mut Rng) -> &'static str {
    let all = Vec::from_iter(ZONE.iter().map(|(name, _)| *name).chain(WILDCARDS));
    all[rng.usize(..all.len())]
}

pub fn destination(rng: &mut Rng) -> SocketAddr {
    SocketAddr::new(ZONE[rng.usize(..ZONE.len())].1, PORTS[rng.usize(..PORTS.len())])
}
