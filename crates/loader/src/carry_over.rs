//! What a new layout takes from the one before it, so that an upgrade ends no flow and loses no record.
//!
//! The maps named here have one shape in every release. Both layouts' programs use them for the
//! moment in which both are attached.

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use bytemuck::{Pod, Zeroable};
use enforcer_common::state::{Anchor, Binding, Totals, control};
use nix::time::{ClockId, clock_gettime};

use super::map::Map;
use super::notes::{Notes, PolicyMetadata};
use super::{StateDir, Store, sys};

/// What each socket asked for, and whether it was accepted.
const SOCKETS: &str = "SOCKETS";
/// Unread events and DNS packets, and the counts of those that were dropped. They make sense only
/// together, and with the notes.
const AUDIT: [&str; 3] = ["EVENTS", "CAPTURES", "TALLIES"];

/// The maps of the layout that was in force last.
pub struct Predecessor {
    maps: PathBuf,
    generation: u32,
}

impl Predecessor {
    pub fn find(dir: &StateDir) -> io::Result<Option<Self>> {
        Ok(dir.other_layouts()?.into_iter().filter_map(Self::read).max_by_key(|it| it.generation))
    }

    fn read(layout: PathBuf) -> Option<Self> {
        let maps = layout.join("maps");
        let control = Map::<u32, u32>::open(&maps.join("CONTROL")).ok()?;
        Some(Self { generation: control.get(&control::GENERATION).ok()??, maps })
    }

    /// Pins its lasting maps in the new layout, and gives its notes if they go with them.
    pub fn share_with(&self, maps: &Path) -> io::Result<Option<Notes>> {
        let has = |name: &&str| self.maps.join(name).exists();
        let share = |name: &str| match maps.join(name) {
            pin if pin.exists() => Ok(()),
            pin => sys::pin(sys::get(&self.maps.join(name))?.as_fd(), &pin),
        };
        [SOCKETS, "SPARE_TALLIES"].into_iter().filter(has).try_for_each(share)?;
        if !AUDIT.iter().chain(&["NOTES"]).all(has) {
            return Ok(None);
        }
        AUDIT.into_iter().try_for_each(share)?;
        Notes::open(&self.maps.join("NOTES")).map(Some)
    }
}

/// The cgroup storage of layout 1.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct FirstAnchor {
    head: [u64; 2],
    sides: [Binding; 2],
}

/// What another layout enforces on one of its anchors, if that can be read.
pub fn binding_in(layout: &Path, anchor: u64) -> Option<Binding> {
    let Predecessor { maps, generation } = Predecessor::read(layout.to_owned())?;
    let pin = maps.join("ANCHORS");
    let sides = match Map::<u64, Anchor>::open(&pin) {
        Ok(anchors) => anchors.get(&anchor).ok()??.sides,
        Err(_) => Map::<u64, FirstAnchor>::open(&pin).ok()?.get(&anchor).ok()??.sides,
    };
    Some(sides[(generation & 1) as usize])
}

impl StateDir {
    /// The policy that another layout enforces. Its tables are not in this layout's maps.
    pub fn earlier_policy(&self) -> Option<PolicyMetadata> {
        let earlier = Predecessor::find(self).ok()??;
        let notes = Notes::open(&earlier.maps.join("NOTES")).ok()?;
        notes.get((earlier.generation & 1).into()).ok()?
    }
}

impl Store {
    /// Takes a new layout out of generation zero.
    pub(super) fn begin(&self) -> io::Result<()> {
        let Some(earlier) = Predecessor::find(&self.dir)? else {
            return self.maps.advance(2);
        };
        if let Ok(totals) = Map::<u32, Totals>::open(&earlier.maps.join("TOTALS")) {
            self.maps.totals.set_all(totals.entries()?.into_iter())?;
        }
        // Sockets hold the generations in which other layouts let them through, and none may be
        // taken for one of ours. The clock keeps apart two layouts that had the same predecessor.
        let since_boot = std::time::Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME)?);
        let leap = (1 << 24) + since_boot.as_millis() as u32 % (1 << 30);
        self.maps.advance(earlier.generation.wrapping_add(leap) & !1)
    }
}
