//! Keeps the names and counters of workloads for as long as they live, or an unread event needs them.

use std::collections::BTreeSet;
use std::io;

use anyhow::Result;
use enforcer_common::state::MAX_WORKLOADS;

use super::notes::{CgroupMetadata, MAX_NAME_CHUNKS, Reported, Revision, chunks_of};
use super::{Observed, Store, Writer, ring};
use linux::cgroup::Cgroup;
use policy::{Containers, PodIdentity};

/// What nothing live referred to at one moment.
#[derive(Debug, Default)]
pub struct Garbage {
    cgroups: BTreeSet<u64>,
    revisions: BTreeSet<u64>,
    profiles: BTreeSet<u32>,
    /// Where the ring buffer ended then. An event before this may still refer to them.
    written: u64,
}

impl Store {
    pub fn garbage(&self, observed: &Observed) -> Result<Garbage> {
        // Ids are read before the tree, so that a cgroup made meanwhile is not taken for dead.
        let mut cgroups = self.notes.ids::<CgroupMetadata>()?;
        cgroups.extend(self.notes.ids::<Reported>()?);
        cgroups.extend(self.notes.ids::<PodIdentity>()?);
        cgroups.extend(self.maps.tallies.keys()?);
        // A quarantine may be of a workload that only another layout knows.
        let quarantined = self.quarantined()?;
        match observed.others.is_empty() {
            true => cgroups.extend(quarantined.keys()),
            false => cgroups.retain(|id| !quarantined.contains_key(id)),
        }
        let elsewhere = |id| observed.others.iter().any(|other| other.cgroups.contains_key(id));
        cgroups = cgroups
            .iter()
            .filter(|id| !observed.anchors.contains_key(id) && !elsewhere(id))
            .copied()
            .collect();
        let ours = observed.anchors.values().filter_map(|covered| covered.cgroup.as_ref());
        for anchor in ours.chain(observed.left_behind.iter().map(|(cgroup, _)| cgroup)) {
            if cgroups.is_empty() {
                break;
            }
            for child in anchor.children()? {
                cgroups.remove(&child.id);
            }
        }
        // The sockets of a removed child may live on. The kernel tells only whether an anchor has any
        // such child, and that can last long, so room for new quarantines comes first.
        let may_have_sockets = |id: &u64| {
            let anchor = self.anchor_of(*id);
            let suspects =
                observed.anchors.iter().filter(|(it, _)| anchor.is_none_or(|id| id == **it));
            suspects
                .map(|(_, it)| &it.cgroup)
                .any(|it| it.as_ref().is_none_or(Cgroup::has_dying_descendants))
        };
        if quarantined.len() < MAX_WORKLOADS / 2 {
            cgroups.retain(|id| !(quarantined.contains_key(id) && may_have_sockets(id)));
        }
        let mut revisions = self.notes.ids::<Revision>()?;
        // Another layout's programs still report through our ring buffer.
        revisions.retain(|_| observed.others.is_empty());
        let mut profiles: BTreeSet<_> = self.maps.totals.keys()?.into_iter().collect();
        let current = observed.policy.iter().flat_map(|it| &it.profiles).map(|it| it.binding());
        for binding in observed.anchors.values().map(|covered| covered.binding).chain(current) {
            revisions.remove(&binding.revision);
            profiles.remove(&binding.profile);
        }
        let written = ring::positions(&self.map_path("EVENTS"))?.written;
        Ok(Garbage { cgroups, revisions, profiles, written })
    }
}

impl Writer {
    /// Stores the names of child workloads, for events that are read after they have gone.
    /// Past their share of the notes, the rest are named only while they live.
    pub fn name(&self, cgroups: &[&Cgroup], root: u64) -> io::Result<()> {
        let chunks = self.notes.chunks::<CgroupMetadata>()?;
        let mut room = MAX_NAME_CHUNKS.saturating_sub(chunks.len());
        let named = BTreeSet::from_iter(chunks);
        for cgroup in cgroups.iter().filter(|cgroup| !named.contains(&cgroup.id)) {
            let note = CgroupMetadata::new(&cgroup.name, root);
            if let Some(left) = room.checked_sub(chunks_of(&note)?) {
                room = left;
                self.notes.put(cgroup.id, &note)?;
            }
        }
        Ok(())
    }

    /// Stores a pod the first time, and its containers whenever they change.
    pub fn name_pod(
        &self,
        id: u64,
        pod: &PodIdentity,
        containers: Option<&Containers>,
    ) -> io::Result<()> {
        if !self.notes.has::<PodIdentity>(id)? {
            self.notes.put(id, pod)?;
        }
        match containers {
            Some(now) if self.notes.get(id)?.as_ref() != Some(now) => self.notes.put(id, now),
            _ => Ok(()),
        }
    }

    /// Removes what was garbage `earlier` and still is `now`, once the events up to then are read.
    pub fn sweep(&self, earlier: &Garbage, now: &Garbage) -> Result<()> {
        let mut cgroups = &earlier.cgroups & &now.cgroups;
        if self.quarantined()?.keys().any(|id| cgroups.contains(id)) {
            self.release(cgroups.iter().copied())?;
        }
        for profile in &earlier.profiles & &now.profiles {
            self.maps.totals.remove(&profile)?;
        }
        // With no daemon to read the events, names give way before a new policy lacks room.
        let unread = ring::positions(&self.map_path("EVENTS"))?.read < earlier.written;
        if unread && !self.notes.is_crowded()? {
            return Ok(());
        }
        for id in cgroups.clone() {
            let dropped = self.maps.tallies.get(&id)?.as_ref().map(Reported::all_of);
            if dropped.is_some() && dropped != Some(self.notes.get(id)?.unwrap_or_default()) {
                cgroups.remove(&id);
            } else {
                self.maps.tallies.remove(&id)?;
            }
        }
        self.notes.remove::<Reported>(&cgroups)?;
        self.notes.remove::<Containers>(&cgroups)?;
        self.notes.remove::<PodIdentity>(&cgroups)?;
        self.notes.remove::<CgroupMetadata>(&cgroups)?;
        Ok(self.notes.remove::<Revision>(&(&earlier.revisions & &now.revisions))?)
    }
}
