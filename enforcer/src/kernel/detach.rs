//! The only code that takes enforcement off a cgroup that still exists.

use anyhow::{Context, Result};
use bytemuck::Zeroable;
use enforcer_common::event::Event;
use enforcer_common::state::Anchor;

use super::links::Links;
use super::{StateDir, Store, Writer, ring, state_dir};

impl Writer {
    /// Detaches one cgroup, in every layout.
    pub fn detach(&self, cgroup: u64) -> Result<()> {
        let detach = || {
            // If this stops halfway, the gate stays shut and the next apply restores the links.
            let anchor = self.maps.anchors.get(&cgroup)?;
            if let Some(anchor) = anchor {
                self.maps.anchors.set(&cgroup, &Anchor { ready: 0, ..anchor })?;
            }
            for layout in self.dir.layouts()? {
                Links::of(&layout, cgroup).remove()?;
            }
            anchor.map_or(Ok(()), |_| self.maps.anchors.set(&cgroup, &Anchor::zeroed()))
        };
        detach().context("cannot remove the links")?;
        self.release([cgroup])
    }
}

impl Store {
    /// The events that no daemon has read.
    pub fn unread(&self) -> Result<u64> {
        let positions = ring::positions(&self.map_path("EVENTS"))?;
        Ok((positions.written - positions.read) / Event::RING_BYTES)
    }
}

impl StateDir {
    /// Detaches everything and removes every pin, whatever release made them. Runs are left alone.
    /// Returns how many cgroups had links.
    pub fn detach_all(&self) -> Result<usize> {
        let _lock = self.lock("write")?;
        let detach = || {
            let mut count = 0;
            for layout in self.layouts()? {
                for cgroup in Links::cgroups(&layout)? {
                    let links = Links::of(&layout, cgroup);
                    count += usize::from(links.any_attached()?);
                    links.remove()?;
                }
                state_dir::remove(&layout)?;
            }
            state_dir::remove(&self.quarantined()).map(|()| count)
        };
        detach().with_context(|| format!("cannot remove the pins in {}", self.path().display()))
    }
}
