//! Cuts workloads off and lets them back.
//!
//! This has a lock of its own, so that a busy or stuck daemon cannot delay it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use anyhow::{Context, Result};
use enforcer_common::state::control::ANY_QUARANTINE;

use super::map::{Map, is_full};
use super::{StateDir, Store};
use linux::cgroup::Cgroup;

impl Store {
    /// Each quarantined cgroup, and since when, in seconds of Unix time.
    pub fn quarantined(&self) -> io::Result<BTreeMap<u64, u64>> {
        Ok(self.dir.quarantine_map()?.entries()?.into_iter().collect())
    }

    /// Those of these anchors that are quarantined, or have a child that is.
    pub(super) fn holding_quarantine<'a>(
        &self,
        anchors: impl Iterator<Item = &'a Cgroup>,
    ) -> io::Result<BTreeSet<u64>> {
        let quarantined = self.quarantined()?;
        // A child that was removed is in no listing, and its sockets may live on.
        let counted_under: BTreeSet<_> =
            quarantined.keys().filter_map(|id| self.anchor_of(*id)).collect();
        let is_held = |cgroup: &Cgroup| quarantined.contains_key(&cgroup.id);
        let holds = |anchor: &&Cgroup| {
            counted_under.contains(&anchor.id)
                || is_held(anchor)
                || anchor.children().map_or(true, |all| all.iter().any(is_held))
        };
        let suspects = anchors.filter(|_| !quarantined.is_empty());
        Ok(suspects.filter(holds).map(|anchor| anchor.id).collect())
    }

    /// The anchor that a workload is counted under, if it is counted.
    pub(super) fn anchor_of(&self, workload: u64) -> Option<u64> {
        Some(self.maps.tallies.get(&workload).ok()??.anchor)
    }

    /// Cuts off `cgroup`, which is `anchor` or its child.
    pub fn quarantine(&self, anchor: u64, cgroup: u64) -> Result<()> {
        // Without this, the quarantine only outlasts its cgroup by longer.
        let _ = self.maps.tallies.add(cgroup, anchor);
        self.dir.quarantine_if(cgroup, || Ok(self.in_force(anchor)?.is_some()))
    }

    /// With no cgroups, this only brings the flags in line with the map.
    pub fn release(&self, cgroups: impl IntoIterator<Item = u64>) -> Result<()> {
        self.dir.release(cgroups)
    }
}

impl StateDir {
    /// Cuts off an anchor of any layout. Every release's programs read the same map and flag.
    pub fn quarantine(&self, anchor: u64) -> Result<()> {
        self.quarantine_if(anchor, || Ok(true))
    }

    pub fn release(&self, cgroups: impl IntoIterator<Item = u64>) -> Result<()> {
        self.change_quarantines(|map| cgroups.into_iter().try_for_each(|id| map.remove(&id)))
    }

    fn quarantine_if(
        &self,
        cgroup: u64,
        is_covered: impl FnOnce() -> io::Result<bool>,
    ) -> Result<()> {
        let now = jiff::Timestamp::now().as_second().unsigned_abs();
        self.change_quarantines(|map| {
            if !is_covered()? {
                return Err(io::Error::other("the cgroup has just been detached\nhelp: try again"));
            }
            // The flag first: an entry with no flag would claim a quarantine that is not in force.
            self.set_flags(true)?;
            map.set_if_absent(&cgroup, &now).map_err(|error| match is_full(&error) {
                true => io::Error::other(
                    "no more workloads can be quarantined\n\
                     help: release one, and quarantine the parent of many in their place",
                ),
                false => error,
            })
        })
    }

    fn change_quarantines(
        &self,
        change: impl FnOnce(&Map<u64, u64>) -> io::Result<()>,
    ) -> Result<()> {
        let _lock = self.lock("quarantine")?;
        let change = || {
            let map = self.quarantine_map()?;
            change(&map)?;
            self.set_flags(map.key_after(None)?.is_some())
        };
        change().context("cannot change the quarantine")
    }

    fn set_flags(&self, any: bool) -> io::Result<()> {
        for layout in self.layouts()? {
            match Map::<u32, u32>::open(&layout.join("maps/CONTROL")) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                control => control?.set(&ANY_QUARANTINE, &any.into())?,
            }
        }
        Ok(())
    }

    fn quarantine_map(&self) -> io::Result<Map<u64, u64>> {
        Map::open(&self.quarantined())
    }
}
