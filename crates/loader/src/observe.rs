//! A snapshot of what the kernel is enforcing.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use enforcer_common::state::{Anchor, Binding};
use enforcer_common::table::TableId;

use super::carry_over::binding_in;
use super::links::Links;
use super::notes::{CgroupMetadata, PolicyMetadata, TableMetadata};
use super::object::HOOKS;
use super::{StateDir, Store};
use linux::cgroup::{Cgroup, Root};
use linux::text::printable;

#[derive(Debug, Default)]
pub struct Observed {
    /// The id of the cgroup root.
    pub root: u64,
    pub policy: Option<PolicyMetadata>,
    pub anchors: BTreeMap<u64, Covered>,
    /// Cgroups that the kernel has freed, whose pins remain.
    pub ended: BTreeSet<u64>,
    /// Whether each table is complete.
    pub tables: BTreeMap<TableId, bool>,
    pub host: BTreeSet<IpAddr>,
    /// The anchors that enforce a quarantine, of themselves or of a child.
    pub holding_quarantine: BTreeSet<u64>,
    pub others: Vec<OtherLayout>,
    /// The cgroups that only another layout covers, and with what.
    pub left_behind: Vec<(Cgroup, Binding)>,
}

#[derive(Debug)]
pub struct Covered {
    pub anchor: Anchor,
    pub binding: Binding,
    /// From the cgroup root. It is empty if it could not be stored.
    pub path: PathBuf,
    /// `None` once the cgroup is removed. The kernel keeps it, and our programs on it, until its
    /// last socket has gone.
    pub cgroup: Option<Cgroup>,
    /// The hooks with no link.
    pub missing: Vec<&'static str>,
    /// Whether a link runs a program of another build.
    pub outdated: bool,
}

/// The pins of another release. Only their links can be read.
#[derive(Debug)]
pub struct OtherLayout {
    pub path: PathBuf,
    /// Whether each cgroup still has a link attached.
    pub cgroups: BTreeMap<u64, bool>,
}

impl Covered {
    pub fn is_whole(&self) -> bool {
        self.anchor.ready != 0 && self.missing.is_empty()
    }
}

impl Observed {
    /// What a directory holds when it has no state of the current layout.
    pub fn without_store(dir: &StateDir) -> Result<Self> {
        let read = |path: PathBuf| -> Result<_> {
            let attached = |id| Ok((id, Links::of(&path, id).any_attached()?));
            let cgroups =
                Links::cgroups(&path)?.into_iter().map(attached).collect::<Result<_>>()?;
            Ok(OtherLayout { path, cgroups })
        };
        let others = dir.other_layouts()?.into_iter().map(read).collect::<Result<_>>()?;
        Ok(Self { others, ..Self::default() })
    }
}

impl Store {
    /// Reads everything, each link included.
    pub fn observe(&self, root: &Root) -> Result<Observed> {
        let mut observed = self.observe_fast(root)?;
        let (layout, programs) = (self.dir.layout(), self.programs()?.unwrap_or_default());
        for (&id, covered) in &mut observed.anchors {
            let links = Links::of(&layout, id);
            for (index, hook) in HOOKS.iter().enumerate() {
                match links.program(hook.name)? {
                    None => covered.missing.push(hook.name),
                    running => covered.outdated |= running != programs.get(index).map(|it| it.id),
                }
            }
        }
        Ok(observed)
    }

    /// Like [`Self::observe`], but takes the links of a ready anchor on trust. It is ten times as
    /// quick, for when a new cgroup is waiting.
    pub fn observe_fast(&self, root: &Root) -> Result<Observed> {
        let top = root.top().context("cannot read the cgroup root")?.id;
        let side = (self.maps.generation()? & 1) as usize;
        let mut anchors = BTreeMap::new();
        // The kernel keeps an anchor's storage for as long as its cgroup. A detach zeroes it.
        // Each is asked for by id: a listing of that map ends early if a cgroup is freed meanwhile.
        let mut ended = Links::cgroups(&self.dir.layout())?;
        for id in &ended | &self.notes.ids::<CgroupMetadata>()? {
            if let Some(anchor) = self.maps.anchors.get(&id)?.filter(|it| it.cgroup == id) {
                let note = self.notes.get::<CgroupMetadata>(id)?;
                let path = note.as_ref().map(CgroupMetadata::name).unwrap_or_default();
                ensure!(
                    note.is_none_or(|note| note.root == top),
                    "cannot find {}: it was covered under another cgroup root\n\
                     help: give the --cgroup-root that was used then, or run `enforcer detach --all`",
                    printable(&path.to_string_lossy())
                );
                let cgroup = root.get(&path).ok().filter(|cgroup| cgroup.id == id);
                let binding = anchor.sides[side];
                let covered =
                    Covered { anchor, binding, path, cgroup, missing: Vec::new(), outdated: false };
                anchors.insert(id, covered);
            }
        }
        ended.retain(|id| !anchors.contains_key(id));
        let others = Observed::without_store(&self.dir)?.others;
        let mut left_behind = Vec::new();
        for other in &others {
            for (&id, _) in
                other.cgroups.iter().filter(|&(id, &live)| live && !anchors.contains_key(id))
            {
                let named =
                    self.notes.get::<CgroupMetadata>(id)?.and_then(|it| root.get(&it.name()).ok());
                left_behind.extend(named.filter(|it| it.id == id).zip(binding_in(&other.path, id)));
            }
        }
        let live = anchors.values().filter_map(|covered| covered.cgroup.as_ref());
        let holding_quarantine =
            self.holding_quarantine(live.chain(left_behind.iter().map(|(cgroup, _)| cgroup)))?;
        let complete =
            |id| Ok((id, self.notes.get(id)?.is_some_and(|it: TableMetadata| it.complete)));
        Ok(Observed {
            root: top,
            policy: self.notes.get(side as u64)?,
            anchors,
            ended,
            holding_quarantine,
            tables: self
                .notes
                .ids::<TableMetadata>()?
                .into_iter()
                .map(complete)
                .collect::<Result<_>>()?,
            host: self.maps.host.keys()?.into_iter().map(|key| { key.data }.into()).collect(),
            others,
            left_behind,
        })
    }
}
