//! Registers the cgroup from which `verify` makes its attempt, and reads the program's answer.
//!
//! A registration can write only the `PROOFS` map, which changes what is recorded and no verdict.

use std::fs::File;
use std::io;

use enforcer_common::Verdict;
use enforcer_common::state::ProofAnswer;

use crate::lock::Lock;
use crate::map::{LockedPins, Map, MapSource, ReadWrite, is_full};
use crate::state_dir::StateDir;

/// While this lives, the cgroup's attempts on an unspecified address are answered here in place of
/// being recorded.
pub struct ProbeRegistration {
    proofs: Map<u64, ProofAnswer, ReadWrite>,
    cgroup: u64,
    /// Every live registration shares this lock.
    _lock: Lock,
}

impl ProbeRegistration {
    /// Registers a cgroup, for one anchor above it to answer.
    pub fn new(dir: &StateDir, anchor: u64, cgroup: u64) -> io::Result<Self> {
        let maps = dir.maps();
        let open = |lock: &Lock| LockedPins::new(&maps, lock).open::<u64, ProofAnswer>("PROOFS");
        // If nobody else holds the lock, every entry was left by a process that has died.
        if let Some(alone) = Lock::try_with(File::open(&maps)?, File::try_lock)? {
            open(&alone)?.remove_where(|_| true)?;
        }
        let lock = Lock::shared(&maps)?;
        let proofs = open(&lock)?;
        match proofs.set(&cgroup, &ProofAnswer { anchor, verdict: 0 }) {
            Err(error) if is_full(&error) => Err(io::Error::other("too many proofs are under way")),
            result => result.map(|()| Self { proofs, cgroup, _lock: lock }),
        }
    }

    /// What the anchor decided, if it saw an attempt.
    pub fn verdict(&self) -> io::Result<Option<Verdict>> {
        let answer = self.proofs.get(&self.cgroup)?;
        Ok(answer.and_then(|answer| (answer.verdict as u8).checked_sub(1)).map(Verdict))
    }
}

impl Drop for ProbeRegistration {
    fn drop(&mut self) {
        // If this fails, a later registration removes the entry.
        let _ = self.proofs.remove(&self.cgroup);
    }
}
