//! Who is calling, and whether they have room for one more request.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::HeaderValue;
use policy::Site;
use sha2::{Digest, Sha256};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::config::Credential;
use crate::decide::Rule;
use crate::files::FileTool;
use crate::record::{Entry, clipped};
use crate::refusal::{Reason, Refusal, unreachable};
use crate::tools::Tool;

const USUAL_CONCURRENCY: u32 = 1024;
const USUAL_RATE: u32 = 1000;
/// Each holds a whole answer in memory.
const CALLS_AT_ONCE: usize = 16;
/// A tenant may use this much of its rate at once.
const BURST: Duration = Duration::from_secs(1);

pub struct Tenant {
    pub name: String,
    /// Its digest, so that the time of a comparison tells nothing of it.
    pub token: Option<[u8; 32]>,
    pub rules: Vec<Rule>,
    pub credentials: Vec<(Site, Credential)>,
    pub tools: BTreeMap<String, Named>,
    places: Arc<Semaphore>,
    turns: Arc<Semaphore>,
    interval: Duration,
    /// When it would be done, had each of its requests waited for its turn.
    busy_until: Mutex<Instant>,
}

pub struct Named {
    pub work: Work,
    /// Whether its results pass through the redactor.
    pub redact: bool,
}

pub enum Work {
    Web(Box<Tool>),
    File(Arc<FileTool>),
}

impl Tenant {
    pub fn new(
        name: &str,
        token: Option<&str>,
        concurrency: Option<NonZeroU32>,
        rate: Option<NonZeroU32>,
    ) -> Self {
        Self {
            name: name.to_owned(),
            token: token.map(digest),
            rules: Vec::new(),
            credentials: Vec::new(),
            tools: BTreeMap::new(),
            places: Semaphore::new(concurrency.map_or(USUAL_CONCURRENCY, u32::from) as usize)
                .into(),
            turns: Semaphore::new(CALLS_AT_ONCE).into(),
            interval: Duration::from_secs(1) / rate.map_or(USUAL_RATE, u32::from),
            busy_until: Mutex::new(Instant::now()),
        }
    }

    /// Waits until it may work on one more call.
    pub async fn turn(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        Arc::clone(&self.turns).acquire_owned().await.map_err(unreachable)
    }

    /// The request counts against its concurrency until the permit is dropped.
    pub fn admit(&self, now: Instant) -> Result<OwnedSemaphorePermit, Refusal> {
        let mut busy_until = self.busy_until.lock().unwrap_or_else(PoisonError::into_inner);
        let next = now.max(*busy_until) + self.interval;
        if next > now + BURST {
            return Err(Reason::RateLimit.because("too many requests in the last second"));
        }
        *busy_until = next;
        let place = Arc::clone(&self.places).try_acquire_owned();
        place.map_err(|_| Reason::ConcurrencyLimit.because("too many requests are open"))
    }
}

fn digest(token: &str) -> [u8; 32] {
    Sha256::digest(token).into()
}

/// Takes `Bearer TOKEN`, or `Basic` with the token as the password. A wrong token is never anonymous.
pub fn identify<'a>(
    tenants: &'a [Tenant],
    header: Option<&HeaderValue>,
    entry: &mut Entry,
) -> Result<&'a Tenant, Refusal> {
    let read = |header: &HeaderValue| {
        let (scheme, rest) = header.to_str().ok()?.split_once(' ')?;
        if scheme.eq_ignore_ascii_case("bearer") {
            return Some((None, digest(rest.trim())));
        }
        let pair = String::from_utf8(BASE64_STANDARD.decode(rest.trim()).ok()?).ok()?;
        let (user, token) = pair.split_once(':')?;
        Some((Some(clipped(user)).filter(|user| !user.is_empty()), digest(token)))
    };
    let unknown = || Reason::Unauthenticated.because("the token is missing or wrong");
    let (instance, token) = header.map(|it| read(it).ok_or_else(unknown)).transpose()?.unzip();
    let tenant = tenants.iter().find(|tenant| tenant.token == token).ok_or_else(unknown)?;
    (entry.decision.tenant, entry.decision.instance) =
        (Some(tenant.name.clone()), instance.flatten());
    Ok(tenant)
}
