//! Gives up every capability that the daemon does not need.

use anyhow::{Context, Result};
use rustix::thread::{self, CapabilitySet as Set, CapabilitySets};

pub fn keep_only_what_is_needed(enter_namespaces: bool) -> Result<()> {
    // PERFMON lets the programs read a process's name. DAC_OVERRIDE lets the proof make its cgroup
    // inside one that is delegated to a user.
    let mut needed = Set::BPF | Set::NET_ADMIN | Set::PERFMON | Set::DAC_OVERRIDE;
    if enter_namespaces {
        needed |= Set::SYS_ADMIN | Set::SYS_PTRACE;
    }
    // aya-log finds its buffer by the program's id.
    if loader::debugging() {
        needed |= Set::SYS_ADMIN;
    }
    let drop_the_rest = || {
        let held = thread::capabilities(None)?;
        let kept = held.permitted & needed;
        // A worker starts with the daemon's bounding set, and has no right to shrink it. With that
        // set empty, the inheritable one is how the daemon keeps its capabilities if it starts again.
        thread::set_capabilities(None, CapabilitySets { inheritable: kept, ..held })?;
        linux::worker::empty_bounding_set_if_permitted()?;
        let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: kept };
        thread::set_capabilities(None, sets)?;
        thread::set_no_new_privs(true)
    };
    drop_the_rest().context("cannot give up capabilities")
}
