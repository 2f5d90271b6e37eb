//! Decides what the control loop does next. It is given the time, so it is tested without waiting.

use std::time::{Duration, Instant};

/// How often every link is checked. With so many that this would be costly, it is less often.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
const LONGEST_CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// Checks take at most one part in this many of the daemon's time.
const CHECK_SHARE: u32 = 50;
/// An editor saves in several steps, and the file is read once they have had time to finish.
const SAVE_DELAY: Duration = Duration::from_millis(50);

/// What has happened since the loop last looked.
#[derive(Default)]
pub struct Fired {
    pub stop: bool,
    /// `SIGHUP` or `enforcer reload` asked for a reload.
    pub reload: bool,
    pub policy_file: bool,
    /// A cgroup, an address, a broker or something in the cluster came or went.
    pub world: bool,
}

#[derive(Debug, Eq, PartialEq)]
pub enum Action {
    Reload,
    /// Look at every link, and sweep.
    Check,
    /// Cover what is new.
    Follow,
    Nothing,
}

pub struct Schedule {
    check_at: Instant,
    reload_at: Option<Instant>,
}

impl Schedule {
    pub fn new(now: Instant) -> Self {
        Self { check_at: now + CHECK_INTERVAL, reload_at: None }
    }

    /// How long the loop may sleep if nothing happens.
    pub fn timeout(&self, now: Instant) -> Duration {
        let due = self.reload_at.map_or(self.check_at, |reload_at| reload_at.min(self.check_at));
        due.saturating_duration_since(now)
    }

    /// Each action includes those below it, so one is always enough.
    pub fn next(&mut self, fired: &Fired, now: Instant) -> Action {
        if fired.policy_file {
            self.reload_at.get_or_insert(now + SAVE_DELAY);
        }
        if fired.reload || self.reload_at.is_some_and(|reload_at| reload_at <= now) {
            self.reload_at = None;
            Action::Reload
        } else if now >= self.check_at {
            Action::Check
        } else if fired.world {
            Action::Follow
        } else {
            Action::Nothing
        }
    }

    pub fn checked(&mut self, started: Instant, took: Duration) {
        self.check_at =
            started + (CHECK_SHARE * took).clamp(CHECK_INTERVAL, LONGEST_CHECK_INTERVAL);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: Duration = Duration::from_millis(1);

    #[test]
    fn a_file_that_keeps_changing_is_read_after_one_delay_and_cgroups_are_covered_meanwhile() {
        let start = Instant::now();
        let mut schedule = Schedule::new(start);
        let busy = Fired { policy_file: true, world: true, ..Fired::default() };
        assert_eq!(schedule.next(&busy, start), Action::Follow);
        assert_eq!(schedule.timeout(start), SAVE_DELAY);
        assert_eq!(schedule.next(&busy, start + SAVE_DELAY - MILLISECOND), Action::Follow);
        assert_eq!(schedule.next(&busy, start + SAVE_DELAY), Action::Reload);
        assert_eq!(schedule.next(&Fired::default(), start + 3 * SAVE_DELAY), Action::Nothing);
    }

    #[test]
    fn a_request_reloads_at_once_and_a_stream_of_new_cgroups_never_puts_off_a_check() {
        let start = Instant::now();
        let mut schedule = Schedule::new(start);
        assert_eq!(
            schedule.next(&Fired { reload: true, ..Fired::default() }, start),
            Action::Reload
        );
        let world = Fired { world: true, ..Fired::default() };
        assert_eq!(schedule.next(&world, start + CHECK_INTERVAL - MILLISECOND), Action::Follow);
        assert_eq!(schedule.next(&world, start + CHECK_INTERVAL), Action::Check);
    }

    #[test]
    fn costly_checks_are_spaced_out_up_to_a_limit() {
        let start = Instant::now();
        let mut schedule = Schedule::new(start);
        for (took, interval) in [(1, 2), (100, 5), (3000, 10)] {
            schedule.checked(start, took * MILLISECOND);
            assert_eq!(schedule.timeout(start), Duration::from_secs(interval));
        }
    }
}
