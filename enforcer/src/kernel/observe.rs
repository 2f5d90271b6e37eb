//! A snapshot of what the kernel is enforcing.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::Result;
use enforcer_common::state::{Anchor, Binding};
use enforcer_common::table::TableId;

use super::links::Links;
use super::notes::{PolicyNote, TableNote};
use super::object::HOOKS;
use super::{StateDir, Store};
use crate::cgroup::{Cgroup, Root};

#[derive(Debug, Default)]
pub struct Observed {
    pub generation: u32,
    pub policy: Option<PolicyNote>,
    pub anchors: BTreeMap<u64, Covered>,
    /// Cgroups that the kernel has freed, whose pins remain.
    pub ended: BTreeSet<u64>,
    /// Whether each table is complete.
    pub tables: BTreeMap<TableId, bool>,
    pub host: BTreeSet<IpAddr>,
    pub others: Vec<OtherLayout>,
}

#[derive(Debug)]
pub struct Covered {
    pub anchor: Anchor,
    pub binding: Binding,
    pub name: String,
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
        let mut observed = self.glance(root)?;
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
    pub fn glance(&self, root: &Root) -> Result<Observed> {
        let generation = self.maps.generation()?;
        let side = (generation & 1) as usize;
        let mut anchors = BTreeMap::new();
        // The kernel keeps an anchor's storage for as long as its cgroup. A detach zeroes it.
        for (id, anchor) in self.maps.anchors.entries()? {
            if anchor.cgroup == id {
                let name = self.cgroup_name(id)?.unwrap_or_default();
                let cgroup = root.get(name.as_ref()).ok().filter(|cgroup| cgroup.id == id);
                let binding = anchor.sides[side];
                let covered =
                    Covered { anchor, binding, name, cgroup, missing: Vec::new(), outdated: false };
                anchors.insert(id, covered);
            }
        }
        let mut ended = Links::cgroups(&self.dir.layout())?;
        ended.retain(|id| !anchors.contains_key(id));
        let complete = |id| Ok((id, self.notes.get(id)?.is_some_and(|it: TableNote| it.complete)));
        Ok(Observed {
            generation,
            policy: self.notes.get(side as u64)?,
            anchors,
            ended,
            tables: self
                .notes
                .ids::<TableNote>()?
                .into_iter()
                .map(complete)
                .collect::<Result<_>>()?,
            host: self.maps.host.keys()?.into_iter().map(IpAddr::from).collect(),
            ..Observed::without_store(&self.dir)?
        })
    }
}
