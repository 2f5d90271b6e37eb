//! Gives each anchor a nesting slot: the index of its cached verdict in every socket's state.
//!
//! The programs of all anchors above a socket share its storage. If two used one slot, the first
//! to allow a flow would hide it from the second.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use enforcer_common::state::{NESTING_SLOTS, NO_NESTING_SLOT};

use crate::observe::Covered;
use linux::cgroup::Cgroup;

/// The slots in use at each path, as a bit mask.
#[derive(Default)]
pub struct NestingSlots {
    live: BTreeMap<PathBuf, u32>,
    /// Removed cgroups, which may still have sockets. One with no stored path could be anywhere.
    removed: BTreeMap<PathBuf, u32>,
}

impl NestingSlots {
    pub fn of<'a>(anchors: impl Iterator<Item = &'a Covered>) -> Self {
        let mut slots = Self::default();
        for covered in anchors {
            let group = if covered.cgroup.is_some() { &mut slots.live } else { &mut slots.removed };
            *group.entry(covered.path.clone()).or_default() |= 1 << covered.anchor.lane;
        }
        slots
    }

    /// A slot that no anchor above or below this cgroup has, or [`NO_NESTING_SLOT`].
    pub fn take(&mut self, cgroup: &Cgroup) -> u32 {
        let name = &cgroup.name;
        let above = name.ancestors().skip(1).filter_map(|parent| self.live.get(parent));
        let below = [&self.live, &self.removed].into_iter().flat_map(|group| {
            let from_here = group.range(name.clone()..);
            let within = from_here.take_while(|(path, _)| path.starts_with(name));
            within.filter(|(path, _)| *path != name).map(|(_, slots)| slots)
        });
        let unnamed = self.removed.get(Path::new(""));
        let taken = above.chain(below).chain(unnamed).fold(0, |all, slots| all | slots);
        // Starting from the depth gives most anchors the slot that they had in layout 1.
        let mut choices =
            (0..NESTING_SLOTS).map(|step| ((cgroup.depth() + step) % NESTING_SLOTS) as u32);
        let slot = choices.find(|slot| taken & 1 << slot == 0).unwrap_or(NO_NESTING_SLOT);
        self.live.insert(name.clone(), 1 << slot);
        slot
    }
}
