//! A flood of denials that cannot be folded into one record.

use enforcer_tests::Probe;
use enforcer_tests::wire::Request;

use crate::support::fleet::Fleet;

/// Makes denied attempts that are all different.
#[track_caller]
pub fn scan(fleet: &Fleet, agent: &mut Probe, times: u32) -> u64 {
    assert_eq!(agent.ask(Request::Scan { to: fleet.site.address(), times }), Ok(times));
    times.into()
}
