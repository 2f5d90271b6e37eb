//! The counters of each workload.
//!
//! The programs add a workload's own to one map, and may fill it. An anchor that is attached after
//! that gets its counters in a second, so that what it covers is still counted and recorded.

use std::io;

use enforcer_common::state::Counters;

use super::map::{Map, is_full};

pub struct Tallies {
    shared: Map<u64, Counters>,
    spare: Map<u64, Counters>,
}

impl Tallies {
    pub fn new(shared: Map<u64, Counters>, spare: Map<u64, Counters>) -> Self {
        Self { shared, spare }
    }

    pub fn get(&self, workload: &u64) -> io::Result<Option<Counters>> {
        self.shared.get(workload)?.map_or_else(|| self.spare.get(workload), |it| Ok(Some(it)))
    }

    pub fn add(&self, workload: u64, anchor: u64) -> io::Result<()> {
        if self.get(&workload)?.is_some() {
            return Ok(());
        }
        let blank = Counters { anchor, ..Counters::default() };
        match self.shared.set(&workload, &blank) {
            Err(error) if is_full(&error) => self.spare.set(&workload, &blank),
            result => result,
        }
    }

    pub fn keys(&self) -> io::Result<Vec<u64>> {
        Ok([self.shared.keys()?, self.spare.keys()?].concat())
    }

    pub fn entries(&self) -> io::Result<Vec<(u64, Counters)>> {
        Ok([self.shared.entries()?, self.spare.entries()?].concat())
    }

    pub fn remove(&self, workload: &u64) -> io::Result<()> {
        self.shared.remove(workload)?;
        self.spare.remove(workload)
    }
}
