//! The verdict function over the pinned tables, as a [global function](crate::global).

#![expect(unsafe_code, reason = "global functions are exported, and take raw pointers")]

use enforcer_common::table::TableId;
use enforcer_common::{Decision, Destination, Facts, Reason};

use crate::global::unpadded;
use crate::maps::Table;

#[inline(always)]
pub fn judge(table: TableId, to: &Destination, facts: Facts) -> Decision {
    let Facts { quarantined, reply, own_listener } = facts;
    // SAFETY: a reference is a valid pointer.
    bytemuck::cast(unsafe {
        judge_raw(table, unpadded(to), quarantined.into(), reply.into(), own_listener.into())
    })
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn judge_raw(
    table: u64,
    to: *const Destination,
    quarantined: u64,
    reply: u64,
    own_listener: u64,
) -> u64 {
    let facts =
        Facts { quarantined: quarantined != 0, reply: reply != 0, own_listener: own_listener != 0 };
    // SAFETY: the pointer is null or valid.
    bytemuck::cast(match unsafe { to.as_ref() } {
        Some(to) => enforcer_common::judge(&Table(table), to, facts),
        None => Decision::because(Reason::NO_POLICY),
    })
}
