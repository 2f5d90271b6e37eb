//! Looks names up as the host does: `/etc/hosts` first, then its servers in order, with its search list.
//!
//! No resolver crate takes a server with a zone, or settings that change while it runs. The messages
//! are hickory's, and each query is built here, so nothing of a caller's but the name goes out.

mod exchange;

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hashlink::LinkedHashMap;
use hickory_proto::rr::{RData, RecordType};
use linux::{ResolverConfig, ResolverFiles};
use tokio::time::timeout;

pub use self::exchange::{Failure, Found, UDP_PAYLOAD, read_framed, write_framed};
use crate::lock;

/// The cache holds this many records, where an answer with none counts as one.
const CACHED_RECORDS: usize = 16_384;
const LONGEST_TTL: u32 = 300;
/// Without this, a name with no IPv6 address would cost a query for every request.
const NEGATIVE_TTL: u32 = 1;
/// How long an AAAA query may lag behind an A query that has given addresses. Some networks drop them.
const IPV6_GRACE: Duration = Duration::from_millis(500);
/// How long a name's failure to answer is remembered, where it is worth going on without the answer.
const SILENCE_TTL: u32 = 30;

#[derive(Default)]
pub struct Resolver {
    /// `None` if the settings come from [`Self::configure`].
    files: Option<Mutex<ResolverFiles>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    config: Arc<ResolverConfig>,
    hosts: Arc<HashMap<String, Vec<IpAddr>>>,
    cache: LinkedHashMap<Key, (Instant, Result<Found, Failure>)>,
    cached_records: usize,
}

#[derive(Clone, Eq, Hash, PartialEq)]
enum Key {
    Records(String, RecordType),
    /// Such a query went unanswered lately.
    Silence(String, RecordType),
}

/// A name to look up.
#[derive(Clone, Copy)]
pub struct Lookup<'a> {
    pub name: &'a str,
    /// Whether to try the search list too. A name that only a wildcard allows is the caller's own
    /// text, and is not sent into other zones.
    pub may_search: bool,
}

impl Resolver {
    /// One that reads the host's files itself.
    pub fn of_host() -> Self {
        Self { files: Some(Mutex::default()), ..Self::default() }
    }

    pub fn configure(&self, config: Arc<ResolverConfig>) {
        let mut state = lock(&self.state);
        if !Arc::ptr_eq(&state.config, &config) && state.config != config {
            *state = State { hosts: parse_hosts(&config.hosts).into(), ..State::default() };
        }
        state.config = config;
    }

    pub fn config(&self) -> Arc<ResolverConfig> {
        self.files.iter().for_each(|files| self.configure(lock(files).current()));
        Arc::clone(&lock(&self.state).config)
    }

    /// The names of `/etc/hosts`.
    pub fn hosts(&self) -> Arc<HashMap<String, Vec<IpAddr>>> {
        Arc::clone(&lock(&self.state).hosts)
    }

    /// The addresses of both families.
    pub async fn addresses(&self, lookup: Lookup<'_>) -> Result<Vec<IpAddr>, Failure> {
        let v4 = self.records(lookup, RecordType::A);
        let has_v4 = |v4: &Result<Found, Failure>| v4.as_ref().is_ok_and(Found::has_records);
        let mut v6 = pin!(self.records(lookup, RecordType::AAAA));
        let mut v4 = pin!(v4);
        let (v4, v6) = tokio::select! {
            biased;
            v4 = &mut v4 => match has_v4(&v4) {
                true => (v4, self.within(IPV6_GRACE, lookup.name, RecordType::AAAA, v6).await),
                false => (v4, v6.await),
            },
            v6 = &mut v6 => (v4.await, v6),
        };
        let found = [&v4, &v6].into_iter().flatten().flat_map(Found::addresses);
        match Vec::from_iter(found) {
            none if none.is_empty() => Err(v4.err().unwrap_or(Failure::NoSuchName)),
            addresses => Ok(addresses),
        }
    }

    /// The answer to a caller's own query. If only its AAAA query is slow, that has no records.
    pub async fn answer(&self, lookup: Lookup<'_>, kind: RecordType) -> Result<Found, Failure> {
        let mut asked = pin!(self.records(lookup, kind));
        if kind != RecordType::AAAA {
            return asked.await;
        }
        let has_only_v4 = async {
            tokio::time::sleep(2 * IPV6_GRACE).await;
            self.records(lookup, RecordType::A).await.is_ok_and(|found| found.has_records())
        };
        tokio::select! {
            biased;
            answer = &mut asked => answer,
            true = has_only_v4 => Ok(Found::default()),
        }
    }

    /// Gives up on `work` after `limit`, and for a while after that does not wait for it at all.
    pub async fn within<T>(
        &self,
        limit: Duration,
        name: &str,
        kind: RecordType,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let key = Key::Silence(name.to_owned(), kind);
        let is_known = lock(&self.state).get(&key).is_some();
        let outcome = timeout(if is_known { Duration::ZERO } else { limit }, work).await;
        if outcome.is_err() && !is_known {
            lock(&self.state).put(key, SILENCE_TTL, Err(Failure::Silence));
        }
        outcome.unwrap_or(Err(Failure::Silence))
    }

    async fn records(&self, lookup: Lookup<'_>, kind: RecordType) -> Result<Found, Failure> {
        let (config, name) = (self.config(), lookup.name);
        if let Some(found) = self.without_asking(name, kind) {
            return found;
        }
        let searched = config.search.iter().filter(|_| lookup.may_search);
        let mut candidates: Vec<_> = searched.map(|domain| format!("{name}.{domain}")).collect();
        candidates.insert(if name.contains('.') { 0 } else { candidates.len() }, name.to_owned());
        for candidate in candidates {
            match self.ask(&config, candidate, kind).await {
                Err(Failure::NoSuchName) => {}
                outcome => return outcome,
            }
        }
        Err(Failure::NoSuchName)
    }

    /// For the names of `/etc/hosts`, and those that RFC 6761 keeps from every server.
    fn without_asking(&self, name: &str, kind: RecordType) -> Option<Result<Found, Failure>> {
        let loopback = vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        let listed = self.hosts().get(name).cloned();
        let addresses = match name.rsplit('.').next() {
            Some("invalid") if listed.is_none() => return Some(Err(Failure::NoSuchName)),
            Some("localhost") => listed.unwrap_or(loopback),
            _ => listed.filter(|_| kind.is_ip_addr())?,
        };
        let records = addresses.into_iter().map(RData::from);
        let records = records.filter(|record| record.record_type() == kind).collect();
        Some(Ok(Found { records, ..Found::default() }))
    }

    async fn ask(
        &self,
        config: &ResolverConfig,
        name: String,
        kind: RecordType,
    ) -> Result<Found, Failure> {
        let key = Key::Records(name.clone(), kind);
        if let Some(cached) = lock(&self.state).get(&key) {
            return cached;
        }
        // Its state is large, and every look-up would otherwise move room for it about.
        let outcome = Box::pin(exchange::ask(config, &name, kind)).await;
        let ttl = match &outcome {
            Ok(found) if found.has_records() => found.ttl.min(LONGEST_TTL),
            Ok(_) | Err(Failure::NoSuchName) => NEGATIVE_TTL,
            Err(_) => 0,
        };
        if ttl > 0 {
            lock(&self.state).put(key, ttl, outcome.clone());
        }
        outcome
    }
}

impl State {
    /// With the time to live that is left.
    fn get(&self, key: &Key) -> Option<Result<Found, Failure>> {
        let (expiry, outcome) = self.cache.get(key)?;
        let ttl = expiry.checked_duration_since(Instant::now())?.as_secs() as u32;
        Some(outcome.clone().map(|found| Found { ttl, ..found }))
    }

    fn put(&mut self, key: Key, ttl: u32, outcome: Result<Found, Failure>) {
        let weight = |outcome: &Result<Found, Failure>| {
            outcome.as_ref().map_or(1, |found| found.records.len().max(1))
        };
        self.cached_records += weight(&outcome);
        let expiry = Instant::now() + Duration::from_secs(ttl.into());
        let replaced = self.cache.insert(key, (expiry, outcome));
        self.cached_records -= replaced.map_or(0, |(_, old)| weight(&old));
        while self.cached_records > CACHED_RECORDS
            && let Some((_, (_, oldest))) = self.cache.pop_front()
        {
            self.cached_records -= weight(&oldest);
        }
    }
}

fn parse_hosts(text: &str) -> HashMap<String, Vec<IpAddr>> {
    let mut hosts = HashMap::<_, Vec<_>>::new();
    for line in text.lines() {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        let Some(Ok(address)) = words.next().map(str::parse::<IpAddr>) else { continue };
        for name in words {
            let name = name.trim_end_matches('.').to_ascii_lowercase();
            hosts.entry(name).or_default().push(address.to_canonical());
        }
    }
    hosts
}
