//! The only code that changes policy state: links, tables, anchors, and their names and counters.
//!
//! A [`Writer`] holds the write lock for as long as it lives. Its writable handles are private to
//! this module, and everything that it lends out through [`Store`] is read-only.

mod apply;
mod brokers;
mod detach;
mod keys;
mod names;
mod setup;
mod sweep;

use std::io;
use std::ops::Deref;

use anyhow::{Context, Result};
use enforcer_common::table::TableId;
use enforcer_common::tripwire::Tripwires;

pub use self::apply::Uncovered;
pub use self::detach::detach_all;
pub use self::names::warn_if_not_stored;
use crate::carry_over::Predecessor;
use crate::counters::CounterMaps;
use crate::lock::Lock;
use crate::map::{LockedPins, Map, MapSource, ReadWrite};
use crate::metadata::Metadata;
use crate::object::{Program, ProgramSet, Size};
use crate::policy_maps::PolicyMaps;
use crate::quarantine::QuarantineGuard;
use crate::state_dir::StateDir;
use crate::store::Store;

const WRITE_LOCK: &str = "write";

pub struct Writer {
    store: Store,
    maps: PolicyMaps<ReadWrite>,
    counters: CounterMaps<ReadWrite>,
    metadata: Metadata<ReadWrite>,
    tripwires: Map<TableId, Tripwires, ReadWrite>,
    programs: Vec<Program>,
    lock: Lock,
}

impl Deref for Writer {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

impl Writer {
    /// Waits for the lock, then makes whichever maps and programs are not there yet.
    pub fn open(dir: &StateDir, size: Size) -> Result<Self> {
        Self::open_for(dir, size, ProgramSet::Whole)
    }

    /// The same, for a policy that needs only these programs. Whole ones that are there already stay.
    pub fn open_for(dir: &StateDir, size: Size, set: ProgramSet) -> Result<Self> {
        let lock = dir.lock(WRITE_LOCK)?;
        let (store, programs) = setup::open_or_create(dir, size, set)?;
        let writer = Self::with_writable_maps(store, programs, lock).with_context(|| {
            format!("cannot open the maps in {} for writing", dir.path().display())
        })?;
        if writer.maps.generation()? == 0 {
            // A new layout inherits the quarantines of the one before it.
            QuarantineGuard::lock(dir)?.sync_flags()?;
            writer.start_layout().context("cannot take over from the earlier layout")?;
        }
        Ok(writer)
    }

    fn with_writable_maps(store: Store, programs: Vec<Program>, lock: Lock) -> io::Result<Self> {
        let directory = store.dir().maps();
        let pins = LockedPins::new(&directory, &lock);
        Ok(Self {
            maps: PolicyMaps::open(&pins)?,
            counters: CounterMaps::open(&pins)?,
            metadata: Metadata::open(&pins)?,
            tripwires: pins.open("TRIPWIRES")?,
            store,
            programs,
            lock,
        })
    }

    fn open_map<K: bytemuck::Pod, V: bytemuck::Pod>(
        &self,
        name: &str,
    ) -> io::Result<Map<K, V, ReadWrite>> {
        LockedPins::new(&self.dir().maps(), &self.lock).open(name)
    }

    /// Takes a new layout out of generation zero, with the totals of the layout before it.
    fn start_layout(&self) -> io::Result<()> {
        let Some(earlier) = Predecessor::find(self.dir())? else {
            return self.maps.advance(2);
        };
        if let Some(totals) = earlier.totals() {
            self.counters.totals.set_all(totals.entries()?.into_iter())?;
        }
        self.maps.advance(earlier.next_generation()?)
    }
}
