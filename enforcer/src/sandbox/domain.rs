//! Puts the command in a Landlock domain, where the kernel offers one.
//!
//! A process in any domain cannot trace one outside it, nor follow its `/proc/PID/root` into a
//! mount namespace where nothing is hidden. That is the purpose, so the rules restrict as little
//! as they can. What the kernel says it supports must work, or the launch fails.
#![expect(unsafe_code, reason = "the landlock crate does not expose the kernel's ABI version")]

use std::ptr;

use anyhow::Result;
use landlock::{
    AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, Scope,
};
use nix::errno::Errno;

pub(super) fn enter() -> Result<()> {
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let ruleset = match abi_version()? {
        6.. => ruleset.scope(Scope::AbstractUnixSocket)?.create()?,
        // A domain has to handle something, and the account cannot make block devices anyway.
        // Handling any file access forbids moves between directories, unless Refer is granted.
        2..=5 => ruleset
            .handle_access(AccessFs::MakeBlock | AccessFs::Refer)?
            .create()?
            .add_rule(PathBeneath::new(PathFd::new("/")?, AccessFs::Refer))?,
        // Version 1 cannot grant Refer, and git and npm do not work without it.
        _ => return Ok(()),
    };
    ruleset.restrict_self()?;
    Ok(())
}

/// 0 if Landlock is not built in or not enabled.
fn abi_version() -> nix::Result<libc::c_long> {
    const ASK_VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call reads no memory and creates nothing.
    let answer = unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, ptr::null::<u8>(), 0_usize, ASK_VERSION)
    };
    match Errno::result(answer) {
        Err(Errno::ENOSYS | Errno::EOPNOTSUPP) => Ok(0),
        version => version,
    }
}
