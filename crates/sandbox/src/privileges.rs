//! Turns root into the account, for good: no capability is left in any set, and no set-uid or
//! file-capability program brings one back.
#![expect(unsafe_code, reason = "the bounding set is emptied by number, to reach unnamed members")]

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::prctl::set_no_new_privs;
use nix::unistd::{Gid, Uid, setgroups, setresgid, setresuid};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use super::Account;

pub(super) fn drop_to(account: &Account) -> Result<()> {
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
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
        .context("cannot drop capabilities")?;
    set_no_new_privs().context("cannot set no_new_privs")
}

fn empty_bounding_set() -> nix::Result<()> {
    for capability in 0..libc::c_ulong::from(u64::BITS) {
        // SAFETY: this prctl takes one integer and touches no memory.
        match Errno::result(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability) }) {
            // Past the last capability that this kernel has.
            Err(Errno::EINVAL) if capability > 0 => break,
            result => result?,
        };
    }
    Ok(())
}
