//! What one tenant may take of the broker. No two tenants share any of it.

use std::num::NonZeroU32;
use std::sync::Arc;

use governor::{DefaultDirectRateLimiter, RateLimiter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::refusal::{Reason, ReasonExt, Refusal, unreachable};
use crate::waiting::Admitted;

/// Each call holds a whole answer in memory.
const CALLS_AT_ONCE: usize = 16;
/// Each page is stripped by a process that can keep a processor busy.
const PAGES_AT_ONCE: usize = 2;
/// A client asks for both families, and under each of its search domains.
const LOOKUPS_FOR_A_REQUEST: NonZeroU32 = NonZeroU32::new(10).expect("not zero");
const LOOKUPS_AT_ONCE: usize = 1024;

pub struct Quota {
    pub rate: DefaultDirectRateLimiter,
    lookup_rate: DefaultDirectRateLimiter,
    lookups: Arc<Semaphore>,
    concurrency: usize,
    places: Arc<Semaphore>,
    turns: Arc<Semaphore>,
    pages: Arc<Semaphore>,
}

impl Quota {
    pub fn new(concurrency: usize, requests_per_second: NonZeroU32) -> Self {
        Self {
            rate: rate_limiter(requests_per_second),
            lookup_rate: rate_limiter(requests_per_second.saturating_mul(LOOKUPS_FOR_A_REQUEST)),
            lookups: Semaphore::new(LOOKUPS_AT_ONCE).into(),
            concurrency,
            places: Semaphore::new(concurrency).into(),
            turns: Semaphore::new(CALLS_AT_ONCE).into(),
            pages: Semaphore::new(PAGES_AT_ONCE).into(),
        }
    }

    /// The request counts against the tenant's concurrency until the permit is dropped.
    pub fn place(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        let place = Arc::clone(&self.places).try_acquire_owned();
        place.map_err(|_| Reason::ConcurrencyLimit.because("too many requests are open"))
    }

    /// The same for a DNS query.
    pub fn lookup(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        let too_fast = |_| Reason::RateLimit.because("too many look-ups in the last second");
        self.lookup_rate.check().map_err(too_fast)?;
        let place = Arc::clone(&self.lookups).try_acquire_owned();
        place.map_err(|_| Reason::ConcurrencyLimit.because("too many look-ups are under way"))
    }

    pub fn is_idle(&self) -> bool {
        self.places.available_permits() == self.concurrency
    }

    /// Waits until the tenant may work on one more call.
    pub async fn turn(&self) -> Result<Turn, Refusal> {
        let permit = Arc::clone(&self.turns).acquire_owned().await.map_err(unreachable)?;
        Ok(Turn { _permit: permit.into() })
    }

    /// Waits until the tenant may strip one more page.
    pub async fn page(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        Arc::clone(&self.pages).acquire_owned().await.map_err(unreachable)
    }
}

/// While a request has this, it and its connection count against its tenant.
pub struct Place {
    _permit: OwnedSemaphorePermit,
    _admitted: Admitted,
}

impl Place {
    pub fn new(permit: OwnedSemaphorePermit, admitted: Admitted) -> Self {
        Self { _permit: permit, _admitted: admitted }
    }
}

/// The right to work on one call. It ends with its last clone.
#[derive(Clone)]
pub struct Turn {
    _permit: Arc<OwnedSemaphorePermit>,
}

impl Turn {
    /// Does `work` on a thread. That goes on if the caller leaves, so it keeps the turn meanwhile.
    pub async fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let turn = self.clone();
        let thread = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work()
        });
        thread.await.map_err(unreachable)
    }
}

/// Allows `per_second` requests in a second, all of which may come at once.
pub fn rate_limiter(per_second: NonZeroU32) -> DefaultDirectRateLimiter {
    RateLimiter::direct(governor::Quota::per_second(per_second))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn work_whose_caller_has_left_keeps_its_turn_until_it_is_done() {
        let quota = Quota::new(1, NonZeroU32::MIN);
        let (finish, finished) = std::sync::mpsc::channel::<()>();
        let turn = quota.turn().await.unwrap();
        let work = turn.run_blocking(move || finished.recv());
        assert!(tokio::time::timeout(Duration::ZERO, work).await.is_err());
        drop(turn);
        assert_eq!(quota.turns.available_permits(), CALLS_AT_ONCE - 1);
        drop(finish);
        assert!(quota.turns.acquire_many(CALLS_AT_ONCE as u32).await.is_ok());
    }
}
