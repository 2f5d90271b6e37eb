//! The addresses that allowed names have given, which the kernel redirects to this broker.
//!
//! A grant outlasts its time to live, since some clients keep an address for ever, and ends with
//! its rule. The kernel's map keeps one name for each, so grants outlast this process too.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use enforcer_common::broker::{ANY_PORT, MAX_GRANTS};
use hashlink::LinkedHashMap;
use ipnet::Ipv4Net;
use policy::{HostRule, HostVerdict, Hosts, address_host};
use sha2::{Digest, Sha256};
use url::Host;

use super::Kernel;
use crate::dial::{Machine, Rules};
use crate::lock;

/// How many names one grant remembers. TLS and HTTP name their own site, so they need none.
const NAMES: usize = 8;
/// For names that only an upstream proxy can look up, or that await an answer. It is the range for benchmarks, which no site has.
const MADE_UP: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15);

pub struct Grants {
    kernel: Arc<dyn Kernel>,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    /// Least lately used first. Each one's first name is the kernel's.
    names: LinkedHashMap<SocketAddr, Vec<Box<str>>>,
    /// Those that no look-up would bring back, since clients find them in the rules or `/etc/hosts`.
    fixed: HashSet<SocketAddr>,
    /// Whether they have been compared with the rules since they were loaded.
    is_checked: bool,
}

impl Grants {
    pub fn load(kernel: Arc<dyn Kernel>) -> io::Result<Self> {
        let names =
            kernel.grants()?.into_iter().map(|(to, name)| (to, vec![name.into()])).collect();
        Ok(Self { kernel, held: Held { names, ..Held::default() }.into() })
    }

    pub fn is_unchecked(&self) -> bool {
        !lock(&self.held).is_checked
    }

    /// The hosts that an address and port were granted for, and last the address itself.
    pub fn hosts(&self, to: SocketAddr) -> Vec<Host> {
        let mut held = lock(&self.held);
        let mut names = Vec::new();
        for key in [to, SocketAddr::new(to.ip(), ANY_PORT)] {
            match held.names.to_back(&key) {
                Some(known) => names.extend(known.iter().map(|name| name.to_string())),
                // Another broker may have granted it, while one replaced the other.
                None => names.extend(self.kernel.granted_name(key).ok().flatten()),
            }
        }
        let names = names.into_iter().filter(|name| !name.is_empty()).map(Host::Domain);
        names.chain([address_host(to.ip())]).collect()
    }

    /// Grants each address on the ports of those rules that let the name lead there.
    pub fn give(
        &self,
        rules: &Rules,
        name: &str,
        addresses: &[IpAddr],
        own: &[IpAddr],
    ) -> io::Result<()> {
        let (verdict, mut held) = (rules.hosts.lookup(name), lock(&self.held));
        for &address in addresses {
            for (port, is_any_protocol) in ports(rules, &verdict, address, own) {
                self.insert(
                    &mut held,
                    SocketAddr::new(address.to_canonical(), port),
                    name,
                    is_any_protocol,
                )?;
            }
        }
        Ok(())
    }

    /// An address that stands for this name alone. It is the same after a restart, unless two collide.
    pub fn made_up_address(&self, name: &str, rules: &Rules) -> IpAddr {
        let start = u32::from_be_bytes(*Sha256::digest(name).first_chunk().expect("32 bytes"));
        let (verdict, held) = (rules.hosts.lookup(name), lock(&self.held));
        let mut candidates = (0..=MAX_GRANTS as u32).map(|step| {
            let offset = start.wrapping_add(step) & MADE_UP.hostmask().to_bits();
            IpAddr::from(Ipv4Addr::from_bits(MADE_UP.network().to_bits() | offset))
        });
        let is_free = |address: &IpAddr| {
            ports(rules, &verdict, *address, &[]).iter().all(|(port, _)| {
                let names = held.names.get(&SocketAddr::new(*address, *port));
                names.is_none_or(|names| names.iter().any(|known| **known == *name))
            })
        };
        candidates.find(is_free).expect("more addresses than grants")
    }

    /// Ends the grants that no revision allows, and gives those that need no look-up.
    pub fn update(&self, revisions: &[Arc<Rules>], machine: &Machine) -> io::Result<()> {
        let (own, mut fixed) = (machine.own_addresses(), Vec::new());
        let hosts = machine.resolver.hosts();
        for rules in revisions {
            for HostRule { host: site, .. } in &rules.hosts.policy.rules {
                if let Hosts::Address(address) = site.hosts {
                    fixed.push((SocketAddr::new(address.to_canonical(), site.port), "", false));
                }
            }
            for (name, addresses) in &*hosts {
                let verdict = rules.hosts.lookup(name);
                for &address in addresses {
                    let ports = ports(rules, &verdict, address, &own).into_iter();
                    fixed.extend(
                        ports.map(|(port, any)| (SocketAddr::new(address, port), &**name, any)),
                    );
                }
            }
        }
        fixed.truncate(MAX_GRANTS / 2);

        // A copy is judged, so that look-ups do not wait for that.
        let all: Vec<_> =
            lock(&self.held).names.iter().map(|(to, names)| (*to, names.clone())).collect();
        let is_allowed = |to: SocketAddr, name: &str| {
            revisions.iter().any(|rules| {
                let ports = ports(rules, &rules.hosts.lookup(name), to.ip(), &own);
                !name.is_empty() && ports.iter().any(|(port, _)| *port == to.port())
            })
        };
        let ended = all.iter().flat_map(|(to, names)| names.iter().map(move |name| (*to, name)));
        let kept: HashSet<_> = fixed.iter().map(|&(to, name, _)| (to, name)).collect();
        let ended: Vec<_> = ended
            .filter(|(to, name)| !kept.contains(&(*to, name)) && !is_allowed(*to, name))
            .collect();

        let mut held = lock(&self.held);
        for (to, name) in ended {
            let Some(names) = held.names.get_mut(&to) else { continue };
            names.retain(|known| known != name);
            match names.first() {
                Some(next) => self.kernel.grant(to, next)?,
                None => self.kernel.revoke(to).map(|()| drop(held.names.remove(&to)))?,
            }
        }
        (held.fixed, held.is_checked) = (fixed.iter().map(|(to, ..)| *to).collect(), true);
        fixed.into_iter().try_for_each(|(to, name, any)| self.insert(&mut held, to, name, any))
    }

    /// A name for any protocol goes first, since its clients do not say which name they mean.
    fn insert(
        &self,
        held: &mut Held,
        to: SocketAddr,
        name: &str,
        is_first: bool,
    ) -> io::Result<()> {
        if held
            .names
            .to_back(&to)
            .and_then(|names| names.first())
            .is_some_and(|first| **first == *name)
        {
            return Ok(());
        }
        let mut names = held.names.get(&to).cloned().unwrap_or_default();
        let before = names.first().cloned();
        if is_first || !names.iter().any(|known| **known == *name) {
            names.retain(|known| **known != *name);
            names.truncate(NAMES - 1);
            names.insert(if is_first { 0 } else { names.len() }, name.into());
        }
        if names.first() != before.as_ref() {
            if before.is_none() && held.names.len() >= MAX_GRANTS {
                self.evict(held)?;
            }
            // The map may also hold a few that another broker gave.
            self.kernel
                .grant(to, &names[0])
                .or_else(|_| self.evict(held).and_then(|()| self.kernel.grant(to, &names[0])))?;
        }
        held.names.insert(to, names);
        Ok(())
    }

    fn evict(&self, held: &mut Held) -> io::Result<()> {
        for _ in 0..held.names.len() {
            let Some((oldest, names)) = held.names.pop_front() else { break };
            if !held.fixed.contains(&oldest) {
                return self.kernel.revoke(oldest);
            }
            held.names.insert(oldest, names);
        }
        Ok(())
    }
}

/// The ports on which a name may lead to an address, each with whether any protocol may be used.
fn ports(
    rules: &Rules,
    verdict: &HostVerdict<'_>,
    address: IpAddr,
    own: &[IpAddr],
) -> BTreeSet<(u16, bool)> {
    let is_in_range = matches!(address, IpAddr::V4(v4) if MADE_UP.contains(&v4));
    // Such an address stays whatever the answer is, since its client may use it again.
    if is_in_range && rules.hosts.policy.ask_seconds.is_some() {
        return [(ANY_PORT, true)].into();
    }
    let is_made_up = is_in_range && rules.hosts.policy.upstream.proxies().next().is_some();
    let opens = |networks: &[_]| is_made_up || rules.hosts.address(address, networks, own).is_ok();
    let matching = match verdict {
        HostVerdict::Allowed(matching) => &matching[..],
        HostVerdict::WouldDeny(_) => &[],
        HostVerdict::AddressRule(_) | HostVerdict::Denied(_) => return BTreeSet::new(),
    };
    let open = matching.iter().filter(|rule| opens(&rule.networks));
    // The broker can ask about another port only if the connection reaches it.
    let takes_any_port =
        rules.hosts.policy.is_learning() || rules.hosts.policy.ask_seconds.is_some();
    let others = (takes_any_port && opens(&[])).then_some((ANY_PORT, true));
    open.map(|rule| (rule.host.port, rule.host.any_protocol)).chain(others).collect()
}
