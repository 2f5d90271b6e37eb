//! Cuts workloads off and lets them back.
//!
//! Quarantines have a lock of their own, so that a busy or stuck daemon cannot delay one. Every
//! release's programs read the same map, and look there only while their layout's flag is set.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use anyhow::{Context, Result};
use enforcer_common::state::control::ANY_QUARANTINE;
use linux::cgroup::Cgroup;

use crate::counters::CounterMaps;
use crate::lock::Lock;
use crate::map::{LockedPins, Map, MapSource, Pins, ReadWrite, is_full};
use crate::policy_maps::PolicyMaps;
use crate::state_dir::{QUARANTINE_PIN, StateDir};

const CANNOT_CHANGE: &str = "cannot change the quarantine";

/// Each quarantined cgroup, and since when, in seconds of Unix time.
pub fn list(dir: &StateDir) -> io::Result<BTreeMap<u64, u64>> {
    Ok(Pins(dir.path()).open(QUARANTINE_PIN)?.entries()?.into_iter().collect())
}

/// The ids of those anchors that are quarantined, or have a child that is.
pub fn enforcing_anchors<'a>(
    dir: &StateDir,
    counters: &CounterMaps,
    anchors: impl Iterator<Item = &'a Cgroup>,
) -> io::Result<BTreeSet<u64>> {
    let quarantined = list(dir)?;
    if quarantined.is_empty() {
        return Ok(BTreeSet::new());
    }
    // A removed child is in no directory listing, but its sockets may live on.
    let counted_under: BTreeSet<_> =
        quarantined.keys().filter_map(|id| counters.anchor_of(*id)).collect();
    let is_quarantined = |cgroup: &Cgroup| quarantined.contains_key(&cgroup.id);
    let enforces_one = |anchor: &&Cgroup| {
        counted_under.contains(&anchor.id)
            || is_quarantined(anchor)
            || anchor.children().map_or(true, |children| children.iter().any(is_quarantined))
    };
    Ok(anchors.filter(enforces_one).map(|anchor| anchor.id).collect())
}

/// Holds the quarantine lock, and is the only way to change a quarantine.
///
/// Drop it promptly: a `Writer` takes the same lock to detach a cgroup.
pub struct QuarantineGuard<'a> {
    dir: &'a StateDir,
    quarantined: Map<u64, u64, ReadWrite>,
    lock: Lock,
}

impl<'a> QuarantineGuard<'a> {
    /// Waits for the lock.
    pub fn lock(dir: &'a StateDir) -> Result<Self> {
        let lock = dir.lock("quarantine")?;
        let quarantined =
            LockedPins::new(dir.path(), &lock).open(QUARANTINE_PIN).context(CANNOT_CHANGE)?;
        Ok(Self { dir, quarantined, lock })
    }

    /// Cuts off `cgroup`, which is `anchor` or its child, under the current layout.
    pub fn quarantine(&self, anchor: u64, cgroup: u64) -> Result<()> {
        let maps = self.dir.maps();
        // The counters tell a sweep which anchor the cgroup was under. Without them, the entry is
        // only kept for longer after the cgroup has gone.
        let _ = CounterMaps::open(&LockedPins::new(&maps, &self.lock))
            .and_then(|counters| counters.add(cgroup, anchor));
        let insert_if_covered = || match PolicyMaps::open(&Pins(&maps))?.in_force(anchor)? {
            Some(_) => self.insert(cgroup),
            None => Err(io::Error::other("the cgroup has just been detached\nhelp: try again")),
        };
        insert_if_covered().context(CANNOT_CHANGE)
    }

    /// Cuts off a whole anchor, whichever release's programs it has.
    pub fn quarantine_in_any_layout(&self, anchor: u64) -> Result<()> {
        self.insert(anchor).context(CANNOT_CHANGE)
    }

    pub fn release(&self, cgroups: impl IntoIterator<Item = u64>) -> Result<()> {
        let removed = cgroups.into_iter().try_for_each(|id| self.quarantined.remove(&id));
        removed.context(CANNOT_CHANGE)?;
        self.sync_flags()
    }

    /// Sets every layout's flag if any cgroup is quarantined, and clears it otherwise.
    pub(crate) fn sync_flags(&self) -> Result<()> {
        let first = self.quarantined.key_after(None);
        first.and_then(|first| self.set_flags(first.is_some())).context(CANNOT_CHANGE)
    }

    fn insert(&self, cgroup: u64) -> io::Result<()> {
        let now = jiff::Timestamp::now().as_second().unsigned_abs();
        // The flag first: an entry with no flag would claim a quarantine that is not in force.
        self.set_flags(true)?;
        self.quarantined.set_if_absent(&cgroup, &now).map_err(|error| match is_full(&error) {
            true => io::Error::other(
                "no more workloads can be quarantined\n\
                 help: release one, and quarantine the parent of many in their place",
            ),
            false => error,
        })?;
        // A layout may have been set aside or created meanwhile.
        self.set_flags(true)
    }

    fn set_flags(&self, any: bool) -> io::Result<()> {
        for layout in self.dir.layouts()? {
            match LockedPins::new(&layout.join("maps"), &self.lock).open::<u32, u32>("CONTROL") {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                control => control?.set(&ANY_QUARANTINE, &any.into())?,
            }
        }
        Ok(())
    }
}
