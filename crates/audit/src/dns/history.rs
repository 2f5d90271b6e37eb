//! What one workload's names have resolved to, and when that amounts to rebinding.

use std::net::IpAddr;
use std::sync::Arc;

use enforcer_common::event::{Capture, Event};
use enforcer_common::{Class, Reason};
use hashlink::LinkedHashMap;
use hickory_proto::rr::RecordType;

use super::SECOND;
use records::RebindingKind;

/// Answers of different types that are this close count as one.
const TOGETHER: u64 = 5 * SECOND;
/// An incident is over once its name has given no prohibited address for this long.
const INCIDENT: u64 = 600 * SECOND;
/// Many names lead to loopback, so one is blamed only just after it was asked for.
const LOOPBACK_NAMING: u64 = 30 * SECOND;
/// What an entry costs beside its name, the table's slack and the allocator's included.
const ENTRY_BYTES: usize = 320;

/// What the policy says about addresses and names.
pub trait Rules {
    fn classify(&self, address: IpAddr) -> Class;
    fn is_internal(&self, name: &str) -> bool;
}

#[derive(Clone, Debug)]
pub struct Alarm {
    /// The answer that raised it.
    pub answer: Capture,
    pub name: Arc<str>,
    pub kind: RebindingKind,
    pub address: IpAddr,
    pub class: Class,
    /// A public address that the name gave before, or beside this one.
    pub previous: Option<IpAddr>,
}

/// The name behind a connection.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Naming {
    pub name: Arc<str>,
    pub rebinding: bool,
}

#[derive(Default)]
struct Past {
    /// Its latest public address for A, for AAAA and for other types, with the time.
    public: [Option<(IpAddr, u64)>; 3],
    /// When it last gave a prohibited address that was not to be expected.
    suspect_at: Option<u64>,
}

struct Resolved {
    name: Arc<str>,
    pid: u32,
    time: u64,
    suspect: bool,
}

#[derive(Default)]
pub struct History {
    names: LinkedHashMap<Arc<str>, Past>,
    addresses: LinkedHashMap<IpAddr, Resolved>,
    bytes: usize,
}

impl History {
    /// Takes in an answer, which came at `answer.time` for the process `answer.pid`.
    pub fn learn(
        &mut self,
        answer: &Capture,
        (name, query_type): (&Arc<str>, RecordType),
        addresses: &[(IpAddr, Class)],
        is_internal_name: bool,
    ) -> Option<Alarm> {
        if addresses.is_empty() {
            return None;
        }
        let (now, expected) = (answer.time, is_internal_name);
        let public = addresses
            .iter()
            .find(|(_, class)| *class == Class::PUBLIC)
            .map(|&(address, _)| address);
        let prohibited = addresses.iter().find(|(_, class)| *class != Class::PUBLIC);
        let family = match query_type {
            RecordType::A => 0,
            RecordType::AAAA => 1,
            _ => 2,
        };
        let mut past = self.names.remove(name).unwrap_or_else(|| {
            self.bytes += ENTRY_BYTES + name.len();
            Past::default()
        });

        let before = past.public[family].map(|(address, _)| address);
        let other = past.public.iter().flatten().max_by_key(|(_, time)| *time);
        let (kind, previous) = match (public, before, other) {
            (Some(_), ..) => (RebindingKind::Mixed, before.or(public)),
            (_, Some(_), _) => (RebindingKind::Flip, before),
            (_, _, Some(&(address, time))) if expected || now < time + TOGETHER => {
                (RebindingKind::Mixed, Some(address))
            }
            (_, _, Some(&(address, _))) => (RebindingKind::Flip, Some(address)),
            _ => (RebindingKind::Internal, None),
        };
        // An internal name may well be private over IPv4 and global over IPv6.
        let suspect = prohibited.filter(|_| !expected || kind == RebindingKind::Flip);
        let alarm = suspect.filter(|_| !past.is_suspect(now)).map(|&(address, class)| Alarm {
            answer: *answer,
            name: Arc::clone(name),
            kind,
            address,
            class,
            previous,
        });
        past.suspect_at = suspect.map(|_| now).or(past.suspect_at);
        if let Some(address) = public {
            past.public[family] = Some((address, now));
        }
        self.names.insert(Arc::clone(name), past);

        for &(address, _) in addresses {
            let (name, suspect) = (Arc::clone(name), suspect.is_some());
            self.bytes += ENTRY_BYTES + name.len();
            let resolved = Resolved { name, pid: answer.pid, time: now, suspect };
            let replaced = self.addresses.insert(address.to_canonical(), resolved);
            self.bytes -= replaced.map_or(0, |old| ENTRY_BYTES + old.name.len());
        }
        alarm
    }

    /// The name that was last resolved to an event's address, however long ago: a process can keep
    /// an address past its time to live.
    pub fn naming(&self, event: &Event) -> Option<Naming> {
        let resolved = self.addresses.get(&event.destination.address.into())?;
        let reason = event.decision.reason;
        let is_its_own = resolved.pid == event.pid
            && event.time < resolved.time + LOOPBACK_NAMING
            && !matches!(reason, Reason::BROKER | Reason::RESOLVER | Reason::OWN_LOOPBACK);
        let is_local = matches!(event.decision.class, Class::LOOPBACK | Class::UNSPECIFIED);
        if reason == Reason::INBOUND || (is_local && !is_its_own) {
            return None;
        }
        let in_incident =
            self.names.get(&resolved.name).is_some_and(|name| name.is_suspect(event.time));
        Some(Naming {
            name: Arc::clone(&resolved.name),
            rebinding: resolved.suspect || in_incident,
        })
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Forgets the oldest name or address, whichever there are more of.
    pub fn evict(&mut self) {
        let name = match self.names.len() > self.addresses.len() {
            true => self.names.pop_front().map(|(name, _)| name),
            false => self.addresses.pop_front().map(|(_, resolved)| resolved.name),
        };
        self.bytes -= name.map_or(0, |name| ENTRY_BYTES + name.len());
    }

    pub fn shrink(&mut self) {
        self.names.shrink_to_fit();
        self.addresses.shrink_to_fit();
    }
}

impl Past {
    fn is_suspect(&self, now: u64) -> bool {
        self.suspect_at.is_some_and(|time| now < time + INCIDENT)
    }
}
