//! Gives each anchor a place on sockets for its cached verdicts.
//!
//! The programs of all anchors above a socket share its storage. If two used one place, the first
//! to allow a flow would hide it from the second.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use enforcer_common::state::{LANES, NO_LANE};

use super::observe::Covered;
use linux::cgroup::Cgroup;

/// The lanes in use, as one bit for each.
#[derive(Default)]
pub struct Lanes {
    live: BTreeMap<PathBuf, u32>,
    /// Of cgroups that were removed, and may still have sockets. Those with no name could be anywhere.
    removed: BTreeMap<PathBuf, u32>,
}

impl Lanes {
    pub fn of<'a>(anchors: impl Iterator<Item = &'a Covered>) -> Self {
        let mut lanes = Self::default();
        for covered in anchors {
            let group = if covered.cgroup.is_some() { &mut lanes.live } else { &mut lanes.removed };
            *group.entry(covered.path.clone()).or_default() |= 1 << covered.anchor.lane;
        }
        lanes
    }

    /// A lane that no anchor above or below this cgroup has, or [`NO_LANE`].
    pub fn take(&mut self, cgroup: &Cgroup) -> u32 {
        let name = &cgroup.name;
        let above = name.ancestors().skip(1).filter_map(|parent| self.live.get(parent));
        let below = [&self.live, &self.removed].into_iter().flat_map(|group| {
            let from_here = group.range(name.clone()..);
            let within = from_here.take_while(|(path, _)| path.starts_with(name));
            within.filter(|(path, _)| *path != name).map(|(_, lanes)| lanes)
        });
        let unnamed = self.removed.get(Path::new(""));
        let taken = above.chain(below).chain(unnamed).fold(0, |all, lanes| all | lanes);
        // Starting from the depth gives most anchors the lane that they had in layout 1.
        let mut choices = (0..LANES).map(|step| ((cgroup.depth() + step) % LANES) as u32);
        let lane = choices.find(|lane| taken & 1 << lane == 0).unwrap_or(NO_LANE);
        self.live.insert(name.clone(), 1 << lane);
        lane
    }
}
