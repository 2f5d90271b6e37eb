//! Turns root into the account, for good: no capability is left in any set, and no set-uid or
//! file-capability program brings one back.

use anyhow::{Context, Result};
use linux::worker::empty_bounding_set;
use nix::unistd::{Gid, Uid, setgroups, setresgid, setresuid};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};

use super::Account;

pub(super) fn drop_to(account: &Account) -> Result<()> {
    drop_keeping(account, CapabilitySet::empty())
}

/// No program that it starts has the capabilities that are kept.
pub(super) fn drop_keeping(account: &Account, kept: CapabilitySet) -> Result<()> {
    if !kept.is_empty() {
        rustix::thread::set_keep_capabilities(true).context("cannot keep a capability")?;
    }
    empty_bounding_set().context("cannot empty the capability bounding set")?;

    let (uid, gid) = (Uid::from_raw(account.uid), Gid::from_raw(account.gid));
    let groups: Vec<_> = account.groups.iter().copied().map(Gid::from_raw).collect();
    setgroups(&groups)
        .and_then(|()| setresgid(gid, gid, gid))
        .and_then(|()| setresuid(uid, uid, uid))
        .with_context(|| format!("cannot become {}", account.name))?;

    // Changing uid spares the inheritable set, and under some securebits all of them. The kernel
    // keeps the ambient set within the permitted one, so this empties that too.
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable: none })
        .context("cannot drop capabilities")?;
    set_no_new_privs(true).context("cannot set no_new_privs")
}
