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
        if held.effective.contains(Set::SETPCAP) {
            let is_held = |it: &Set| thread::capability_is_in_bounding_set(*it) == Ok(true);
            let every = (0..64).map(|bit| Set::from_bits_retain(1 << bit));
            for capability in every.filter(|it| !needed.contains(*it)).filter(is_held) {
                thread::remove_capability_from_bounding_set(capability)?;
            }
        }
        let kept = held.permitted & needed;
        let inheritable = held.inheritable & needed;
        thread::set_capabilities(
            None,
            CapabilitySets { effective: kept, permitted: kept, inheritable },
        )?;
        thread::set_no_new_privs(true)
    };
    drop_the_rest().context("cannot give up capabilities")
}
