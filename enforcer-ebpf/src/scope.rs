//! The policy in force for one run of a program, read once so that it cannot change halfway.

use enforcer_common::state::{Binding, LANES, control};
use enforcer_common::{Decision, Destination, Facts, Reason, Verdict};

use crate::context::Subject;
use crate::global;
use crate::maps::{self, Table};
use crate::socket::Socket;

#[repr(C)]
pub struct Scope {
    pub binding: Binding,
    pub anchor: u64,
    pub generation: u32,
    lane: u32,
    pub ready: bool,
    /// Whether any workload at all is quarantined.
    pub any_quarantine: bool,
}

/// The workload behind an attempt.
#[derive(Clone, Copy)]
pub struct Workload {
    pub id: u64,
    pub quarantined: bool,
}

impl Scope {
    #[inline(always)]
    pub fn current() -> Option<Self> {
        // The generation comes first. The anchor read after it is at least as new, so the side
        // that it picks has been written.
        let generation = maps::control(control::GENERATION)?;
        let anchor = maps::anchor();
        Some(Self {
            binding: anchor.sides[(generation & 1) as usize],
            anchor: anchor.cgroup,
            generation,
            lane: anchor.lane,
            ready: anchor.ready != 0,
            any_quarantine: maps::control(control::ANY_QUARANTINE)? != 0,
        })
    }

    #[inline(always)]
    pub fn lane(&self) -> usize {
        self.lane as usize % LANES
    }

    #[inline(always)]
    pub fn table(&self) -> Table {
        Table(self.binding.table)
    }

    #[inline(always)]
    pub fn verdict(&self, reason: Reason) -> Verdict {
        Verdict::of(reason, self.binding.has(Binding::AUDIT))
    }

    #[inline(always)]
    pub fn workload(&self, subject: impl Subject) -> Workload {
        let children = self.binding.has(Binding::CHILDREN);
        // A child's quarantine holds even if a reload has made the whole anchor one workload.
        let child = if children || self.any_quarantine {
            subject.child_of(self.anchor)
        } else {
            self.anchor
        };
        Workload {
            id: if children { child } else { self.anchor },
            quarantined: self.any_quarantine
                && (maps::is_quarantined(child) || maps::is_quarantined(self.anchor)),
        }
    }

    /// Whether `own_loopback` is on, and `to` leads to a socket of this same workload.
    #[inline(always)]
    pub fn is_own(&self, workload: Workload, socket: Socket, to: &Destination) -> bool {
        self.binding.has(Binding::OWN_LOOPBACK)
            && to.address.is_loopback()
            && socket.owner_of(to, self.lane()) == workload.id
    }

    #[inline(always)]
    pub fn judge(&self, to: &Destination, facts: Facts) -> Decision {
        if to.protocol == 0 && !facts.quarantined {
            return Decision::because(Reason::SOCKET_TYPE);
        }
        let shortcut = &self.binding.shortcut;
        if !facts.quarantined && !facts.reply && shortcut.leads_to(to) {
            return Decision { class: shortcut.class, ..Decision::because(Reason::BROKER) };
        }
        global::judge(self.binding.table, to, facts)
    }
}
