//! The counters of each workload, and the totals of each profile.
//!
//! The programs add a workload's counters to one map, and may fill it. An anchor that is attached
//! after that gets its counters in a spare map, so that its workloads are still counted.

use std::io;

use enforcer_common::state::{Counters, Totals};

use crate::digest::name_digest;
use crate::map::{Map, MapSource, ReadOnly, ReadWrite, is_full};

pub struct CounterMaps<Access = ReadOnly> {
    shared: Map<u64, Counters, Access>,
    spare: Map<u64, Counters, Access>,
    pub(crate) totals: Map<u32, Totals, Access>,
}

/// The key of a profile's totals. It depends on the name alone, so totals outlast a reload.
pub fn totals_key(profile: &str) -> u32 {
    name_digest(profile.as_bytes())
}

impl<Access> CounterMaps<Access> {
    pub(crate) fn open(source: &impl MapSource<Access = Access>) -> io::Result<Self> {
        Ok(Self {
            shared: source.open("TALLIES")?,
            spare: source.open("SPARE_TALLIES")?,
            totals: source.open("TOTALS")?,
        })
    }

    pub fn of_workload(&self, workload: u64) -> io::Result<Option<Counters>> {
        match self.shared.get(&workload)? {
            None => self.spare.get(&workload),
            found => Ok(found),
        }
    }

    pub fn of_profile(&self, profile: &str) -> io::Result<Option<Totals>> {
        self.totals.get(&totals_key(profile))
    }

    /// Every workload's id and counters.
    pub fn workloads(&self) -> io::Result<Vec<(u64, Counters)>> {
        Ok([self.shared.entries()?, self.spare.entries()?].concat())
    }

    /// False once a workload has ended and its counters have been swept.
    pub fn has_workload(&self, workload: u64) -> bool {
        !matches!(self.of_workload(workload), Ok(None))
    }

    pub(crate) fn workload_ids(&self) -> io::Result<Vec<u64>> {
        Ok([self.shared.keys()?, self.spare.keys()?].concat())
    }

    /// The anchor that a workload is counted under, if it has counters.
    pub(crate) fn anchor_of(&self, workload: u64) -> Option<u64> {
        Some(self.of_workload(workload).ok()??.anchor)
    }
}

impl CounterMaps<ReadWrite> {
    /// Gives a workload zeroed counters, unless it has some.
    pub(crate) fn add(&self, workload: u64, anchor: u64) -> io::Result<()> {
        if self.of_workload(workload)?.is_some() {
            return Ok(());
        }
        let blank = Counters { anchor, ..Counters::default() };
        match self.shared.set(&workload, &blank) {
            Err(error) if is_full(&error) => self.spare.set(&workload, &blank),
            result => result,
        }
    }

    pub(crate) fn remove(&self, workload: u64) -> io::Result<()> {
        self.shared.remove(&workload)?;
        self.spare.remove(&workload)
    }
}
