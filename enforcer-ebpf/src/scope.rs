//! The policy in force for one run of a program, read once so that it cannot change halfway.

use core::ops::Deref;

use bytemuck::{Pod, Zeroable};
use enforcer_common::flow::{InForce, Workload};
use enforcer_common::state::{Binding, control};
use enforcer_common::{Decision, Destination, Facts, Reason, Tables};

use crate::judge::judge;
use crate::maps::{self, Table};
use crate::socket::Socket;
use crate::subject::Subject;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Scope {
    in_force: InForce,
    ready: u32,
    /// Non-zero if any workload at all is quarantined.
    any_quarantine: u32,
}

impl Deref for Scope {
    type Target = InForce;

    #[inline(always)]
    fn deref(&self) -> &InForce {
        &self.in_force
    }
}

impl Scope {
    #[inline(always)]
    pub fn current() -> Option<Self> {
        let generation = maps::control(control::GENERATION)?;
        let anchor = maps::anchor();
        Some(Self {
            in_force: InForce::new(generation, anchor),
            ready: anchor.ready,
            any_quarantine: maps::control(control::ANY_QUARANTINE)?,
        })
    }

    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        self.ready != 0
    }

    #[inline(always)]
    pub fn workload(&self, subject: impl Subject) -> Workload {
        let (children, any_quarantine) =
            (self.binding.has(Binding::CHILDREN), self.any_quarantine != 0);
        // A child's quarantine holds even if a reload has made the whole anchor one workload.
        let child =
            if children || any_quarantine { subject.child_of(self.anchor) } else { self.anchor };
        Workload {
            id: if children { child } else { self.anchor },
            quarantined: any_quarantine
                && (maps::is_quarantined(child) || maps::is_quarantined(self.anchor)),
        }
    }

    /// The same answer as [`Self::workload`] gives, without its search while nothing is quarantined.
    #[inline(always)]
    pub fn is_quarantined(&self, subject: impl Subject) -> bool {
        self.any_quarantine != 0 && self.workload(subject).quarantined
    }

    /// Whether `own_loopback` is on, and `to` leads to a socket of this same workload.
    #[inline(always)]
    pub fn is_own(&self, workload: Workload, socket: Socket, to: &Destination) -> bool {
        self.may_be_own(to) && socket.sends_to(to, workload.id)
    }

    /// Whether `judge` allows this as a broker. A compiled table has no endpoint that it would deny.
    #[inline(always)]
    pub fn is_broker(&self, to: &Destination) -> bool {
        self.binding.shortcut.leads_to(to)
            || Table(self.binding.table).endpoint(to) == Some(Reason::BROKER)
    }

    #[inline(always)]
    pub fn judge(&self, to: &Destination, facts: Facts) -> Decision {
        if to.protocol == 0 && !facts.quarantined {
            return Decision::because(Reason::SOCKET_TYPE);
        }
        let shortcut = &self.binding.shortcut;
        // These two facts outrank a broker, and the shortcut was judged without them.
        if !facts.quarantined && !facts.reply && shortcut.leads_to(to) {
            return Decision { class: shortcut.class, ..Decision::because(Reason::BROKER) };
        }
        judge(self.binding.table, to, facts)
    }
}
