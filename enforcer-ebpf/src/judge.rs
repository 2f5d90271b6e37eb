//! The verdict function over the pinned tables, as a [global function](crate::global).

#![expect(unsafe_code, reason = "global functions are exported, and take raw pointers")]

use enforcer_common::table::TableId;
use enforcer_common::{Decision, Destination, Facts, Reason};

use crate::global::unpadded;
use crate::maps::Table;

#[inline(always)]
pub fn judge(table: TableId, to: &Destination, facts: Facts) -> Decision {
    // A function takes five arguments at most.
    let facts = u64::from(facts.quarantined)
        | u64::from(facts.reply) << 1
        | u64::from(facts.own_listener) << 2
        | u64::from(facts.own_broker) << 3;
    // SAFETY: a reference is a valid pointer.
    bytemuck::cast(unsafe { judge_raw(table, unpadded(to), facts) })
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn judge_raw(table: u64, to: *const Destination, facts: u64) -> u64 {
    let [quarantined, reply, own_listener, own_broker] = [1, 2, 4, 8].map(|bit| facts & bit != 0);
    let facts = Facts { quarantined, reply, own_listener, own_broker };
    // SAFETY: the pointer is null or valid.
    bytemuck::cast(match unsafe { to.as_ref() } {
        Some(to) => enforcer_common::judge(&Table(table), to, facts),
        None => Decision::because(Reason::NO_POLICY),
    })
}
