//! Cuts workloads off and lets them back.
//!
//! This has a lock of its own, so that a busy or stuck daemon cannot delay it.

use std::collections::BTreeMap;
use std::io;

use anyhow::{Context, Result};
use enforcer_common::state::control::ANY_QUARANTINE;

use super::Store;
use super::map::Map;

impl Store {
    /// Each quarantined cgroup, and since when, in seconds of Unix time.
    pub fn quarantined(&self) -> io::Result<BTreeMap<u64, u64>> {
        Ok(self.quarantine_map()?.entries()?.into_iter().collect())
    }

    pub fn quarantine(&self, cgroup: u64) -> Result<()> {
        let now = jiff::Timestamp::now().as_second().unsigned_abs();
        self.change_quarantines(|map| {
            // The flag first: an entry with no flag would claim a quarantine that is not in force.
            self.maps.control.set(&ANY_QUARANTINE, &1)?;
            map.set_if_absent(&cgroup, &now)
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
            self.maps.control.set(&ANY_QUARANTINE, &(!map.keys()?.is_empty()).into())
        };
        change().context("cannot change the quarantine")
    }

    fn quarantine_map(&self) -> io::Result<Map<u64, u64>> {
        Map::open(&self.dir.quarantined())
    }
}
