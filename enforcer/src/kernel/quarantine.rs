//! Cuts workloads off and lets them back.
//!
//! This has a lock of its own, so that a busy or stuck daemon cannot delay it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use anyhow::{Context, Result};
use enforcer_common::state::control::ANY_QUARANTINE;

use super::Store;
use super::map::{Map, is_full};
use crate::cgroup::Cgroup;

impl Store {
    /// Each quarantined cgroup, and since when, in seconds of Unix time.
    pub fn quarantined(&self) -> io::Result<BTreeMap<u64, u64>> {
        Ok(self.quarantine_map()?.entries()?.into_iter().collect())
    }

    /// Those of these anchors that are quarantined, or have a child that is.
    pub(super) fn holding_quarantine<'a>(
        &self,
        anchors: impl Iterator<Item = &'a Cgroup>,
    ) -> io::Result<BTreeSet<u64>> {
        let quarantined = self.quarantined()?;
        let is_held = |cgroup: &Cgroup| quarantined.contains_key(&cgroup.id);
        let holds = |anchor: &&Cgroup| {
            is_held(anchor) || anchor.children().map_or(true, |all| all.iter().any(is_held))
        };
        let suspects = anchors.filter(|_| !quarantined.is_empty());
        Ok(suspects.filter(holds).map(|anchor| anchor.id).collect())
    }

    /// Cuts off `cgroup`, which is `anchor` or its child.
    pub fn quarantine(&self, anchor: u64, cgroup: u64) -> Result<()> {
        let now = jiff::Timestamp::now().as_second().unsigned_abs();
        self.change_quarantines(|map| {
            if self.in_force(anchor)?.is_none() {
                return Err(io::Error::other("the cgroup has just been detached\nhelp: try again"));
            }
            // The flag first: an entry with no flag would claim a quarantine that is not in force.
            self.maps.control.set(&ANY_QUARANTINE, &1)?;
            map.set_if_absent(&cgroup, &now).map_err(|error| match is_full(&error) {
                true => io::Error::other(
                    "no more workloads can be quarantined\n\
                     help: release one, and quarantine the parent of many in their place",
                ),
                false => error,
            })
        })
    }

    /// With no cgroups, this only brings the flag in line with the map, which other layouts share.
    pub fn release(&self, cgroups: impl IntoIterator<Item = u64>) -> Result<()> {
        self.change_quarantines(|map| cgroups.into_iter().try_for_each(|id| map.remove(&id)))
    }

    fn change_quarantines(
        &self,
        change: impl FnOnce(&Map<u64, u64>) -> io::Result<()>,
    ) -> Result<()> {
        let _lock = self.dir.lock("quarantine")?;
        let change = || {
            let map = self.quarantine_map()?;
            change(&map)?;
            self.maps.control.set(&ANY_QUARANTINE, &map.key_after(None)?.is_some().into())
        };
        change().context("cannot change the quarantine")
    }

    fn quarantine_map(&self) -> io::Result<Map<u64, u64>> {
        Map::open(&self.dir.quarantined())
    }
}
