//! The only code that takes enforcement off a cgroup that still exists.

use std::io;

use anyhow::{Context, Result};
use bytemuck::Zeroable;
use enforcer_common::event::Event;
use enforcer_common::state::Anchor;

use super::links::Links;
use super::{StateDir, Store, Writer, ring, state_dir};
use linux::cgroup::Cgroup;

impl Writer {
    /// Detaches one cgroup, in every layout.
    pub fn detach(&self, cgroup: u64) -> Result<()> {
        self.unlink(cgroup, true).context("cannot remove the links")?;
        self.release([cgroup])
    }

    /// Detaches a cgroup that `heir` covers from above.
    pub(super) fn retire(&self, cgroup: &Cgroup, heir: u64) -> Result<()> {
        // A quarantine is found only by the anchor that it was set under.
        let _no_new_quarantine = self.dir.lock("quarantine")?;
        anyhow::ensure!(self.is_ready(heir)?, "the cgroup above it is not covered");
        anyhow::ensure!(
            self.holding_quarantine([cgroup].into_iter())?.is_empty(),
            "it has just been quarantined"
        );
        Ok(self.unlink(cgroup.id, false)?)
    }

    /// `unwatched` says that no other anchor is known to go on following the cgroup's sockets.
    fn unlink(&self, cgroup: u64, unwatched: bool) -> io::Result<()> {
        // If this stops halfway, the gate stays shut and the next apply restores the links.
        let anchor = self.maps.anchors.get(&cgroup)?;
        if let Some(anchor) = anchor {
            self.maps.anchors.set(&cgroup, &Anchor { ready: 0, ..anchor })?;
        }
        for layout in self.dir.layouts()? {
            Links::of(&layout, cgroup).remove()?;
        }
        let Some(anchor) = anchor else {
            return Ok(());
        };
        // The next anchor in this lane must not find verdicts of the current generation there.
        self.maps.advance(2)?;
        let epoch = anchor.epoch.wrapping_add(unwatched.into());
        self.maps.anchors.set(&cgroup, &Anchor { epoch, ..Anchor::zeroed() })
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
