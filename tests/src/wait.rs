//! Waiting for a condition. Deadlines only end a test that has already failed.

use std::env;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Long enough for any one step on a busy, emulated machine. `cargo xtask conditions` makes tests
/// fail on purpose, and builds them to give up sooner.
pub const STEP_TIMEOUT: Duration =
    Duration::from_secs(if option_env!("ENFORCER_BUILD_IMPATIENT").is_some() { 8 } else { 90 });

/// A large count, cut to the percentage in `ENFORCER_TEST_SCALE` for a slow machine.
pub fn scaled(count: usize) -> usize {
    let percent = env::var("ENFORCER_TEST_SCALE")
        .map_or(100, |text| text.parse().expect("a percentage in ENFORCER_TEST_SCALE"));
    (count * percent).div_ceil(100).max(1)
}

/// Polls until `check` gives a value, and panics naming `what` if it never does.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    poll_until_timeout(&mut check).unwrap_or_else(|| panic!("gave up waiting for {what}"))
}

/// As [`eventually`], for destructors, which must not panic.
pub(crate) fn poll_until_timeout<T>(mut check: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + STEP_TIMEOUT;
    loop {
        let found = check();
        if found.is_some() || Instant::now() > deadline {
            return found;
        }
        sleep(Duration::from_millis(5));
    }
}
