//! The pinned state of the current layout. Anyone may read it; only a [`Writer`] changes it.

use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use enforcer_common::state::{Counters, Totals};

use super::carry_over::Predecessor;
use super::maps::{Maps, PINNED};
use super::notes::{CgroupMetadata, Notes, PolicyMetadata, Revision, totals_key};
use super::object::{self, HOOKS, Hook, Object, Size};
use super::state_dir::{self, Lock, StateDir};
use super::sys;
use policy::{Containers, PodIdentity};

pub struct Store {
    pub(super) dir: StateDir,
    pub(super) maps: Maps,
    pub(super) notes: Notes,
}

/// A loaded program of this build.
pub(super) struct Program {
    pub hook: Hook,
    pub fd: OwnedFd,
    pub id: u32,
}

/// Holds the write lock, and this build's programs.
pub struct Writer {
    store: Store,
    pub(super) programs: Vec<Program>,
    _lock: Lock,
}

impl Deref for Writer {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

impl Store {
    /// `None` if this layout has never been set up there, or has lost one of its maps.
    pub fn open(dir: &StateDir) -> Result<Option<Self>> {
        let maps = dir.layout().join("maps");
        let open = || -> io::Result<Self> {
            for name in PINNED {
                maps.join(name).metadata()?;
            }
            Ok(Self {
                dir: dir.clone(),
                maps: Maps::open(|name| sys::get(&maps.join(name)))?,
                notes: Notes::open(&maps.join("NOTES"))?,
            })
        };
        match open() {
            Ok(store) => Ok(Some(store)),
            Err(error) => match error.kind() {
                io::ErrorKind::NotFound | io::ErrorKind::InvalidData => Ok(None),
                io::ErrorKind::PermissionDenied => anyhow::bail!(
                    "cannot read {}: {error}\nhelp: run this with sudo",
                    dir.path().display()
                ),
                _ => Err(error).context(format!("cannot read {}", dir.path().display())),
            },
        }
    }

    pub(super) fn map_path(&self, name: &str) -> PathBuf {
        self.dir.layout().join("maps").join(name)
    }

    pub(super) fn programs_path(&self) -> PathBuf {
        programs_path(&self.dir)
    }

    /// This build's programs, if all of them are pinned.
    pub(super) fn programs(&self) -> io::Result<Option<Vec<Program>>> {
        let path = self.programs_path();
        let open = |hook: Hook| {
            let fd = sys::get(&path.join(hook.name))?;
            Ok(Program { hook, id: sys::info(fd.as_fd())?[1], fd })
        };
        match HOOKS.into_iter().map(open).collect::<io::Result<_>>() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            programs => programs.map(Some),
        }
    }

    pub fn revision(&self, id: u64) -> io::Result<Option<Revision>> {
        self.notes.get(id)
    }

    /// The revision that an anchor is on, or zero if it has gone.
    pub fn revision_of(&self, anchor: u64) -> u64 {
        let side = self.maps.generation().unwrap_or_default() as usize & 1;
        self.maps.anchors.get(&anchor).ok().flatten().map_or(0, |it| it.sides[side].revision)
    }

    pub fn cgroup_name(&self, id: u64) -> io::Result<Option<String>> {
        Ok(self
            .notes
            .get::<CgroupMetadata>(id)?
            .map(|note| note.name().to_string_lossy().into_owned()))
    }

    pub fn pod(&self, cgroup: u64) -> io::Result<Option<PodIdentity>> {
        self.notes.get(cgroup)
    }

    pub fn container_name(&self, pod: u64, container: &str) -> io::Result<Option<String>> {
        Ok(self.notes.get::<Containers>(pod)?.and_then(|mut names| names.0.remove(container)))
    }

    /// Whether these are still the maps that are pinned.
    pub fn is_current(&self) -> bool {
        let ours = |store: &Self| store.maps.control.id().ok();
        self.dir.quarantined().exists()
            && Self::open(&self.dir).ok().flatten().is_some_and(|it| ours(&it) == ours(self))
    }

    pub fn dir(&self) -> &StateDir {
        &self.dir
    }

    pub fn policy(&self) -> io::Result<Option<PolicyMetadata>> {
        self.notes.get(u64::from(self.maps.generation()? & 1))
    }

    pub fn totals(&self, profile: &str) -> io::Result<Option<Totals>> {
        self.maps.totals.get(&totals_key(profile))
    }

    /// False once a workload has ended and been swept up.
    pub fn has_tally(&self, workload: u64) -> bool {
        !matches!(self.maps.tallies.get(&workload), Ok(None))
    }

    /// The addresses in the `host` class.
    pub fn host_addresses(&self) -> io::Result<Vec<std::net::IpAddr>> {
        Ok(self.maps.host.keys()?.into_iter().map(|key| { key.data }.into()).collect())
    }

    pub fn tallies(&self) -> io::Result<Vec<(u64, Counters)>> {
        self.maps.tallies.entries()
    }
}

impl Writer {
    /// Waits for the lock, then makes whichever maps and programs are not there yet.
    pub fn open(dir: &StateDir, size: Size) -> Result<Self> {
        let lock = dir.lock("write")?;
        let mut found = Store::open(dir)?;
        // Programs are bound to their maps for life. With one map gone, the layout can only go on
        // enforcing as it is, like that of another release, until a new one has taken over.
        if found.is_none() || !dir.quarantined().exists() {
            set_aside(dir).context("cannot set damaged pins aside")?;
            found = None;
        }
        let (store, programs) = match found.map(with_programs).transpose()?.flatten() {
            Some(whole) => whole,
            None => {
                load(dir, size)?;
                let store = Store::open(dir)?.map(with_programs).transpose()?.flatten();
                store.context("the pins vanished as they were made")?
            }
        };
        if store.maps.generation()? == 0 {
            // A new layout inherits the quarantines of the one before it.
            store.release([])?;
            store.begin().context("cannot take over from the earlier layout")?;
        }
        Ok(Self { store, programs, _lock: lock })
    }
}

fn with_programs(store: Store) -> io::Result<Option<(Store, Vec<Program>)>> {
    Ok(store.programs()?.map(|programs| (store, programs)))
}

fn programs_path(dir: &StateDir) -> PathBuf {
    dir.layout().join("programs").join(&*object::DIGEST)
}

fn set_aside(dir: &StateDir) -> io::Result<()> {
    let layout = dir.layout();
    if state_dir::list(&layout.join("links"))?.is_empty() {
        return state_dir::remove(&layout);
    }
    let now = jiff::Timestamp::now().as_nanosecond();
    std::fs::rename(layout, dir.path().join(format!("layout-damaged-{now}")))
}

fn load(dir: &StateDir, size: Size) -> Result<()> {
    let (maps, programs) = (dir.layout().join("maps"), programs_path(dir));
    let cannot = |path: &Path| format!("cannot pin {}", path.display());
    for path in [&maps, &programs] {
        state_dir::make(path).with_context(|| cannot(path))?;
    }
    let mut pins = Vec::from(PINNED.map(|name| (name, maps.join(name))));
    pins.push(("QUARANTINE", dir.quarantined()));
    let carry_over = || Predecessor::find(dir)?.map_or(Ok(None), |it| it.share_with(&maps));
    let earlier_notes = carry_over().context("cannot take over the earlier layout's maps")?;
    let mut object = Object::new(size, &pins)?;
    let notes = maps.join("NOTES");
    if !notes.exists() {
        Notes::create(&notes, size, earlier_notes.as_ref()).with_context(|| cannot(&notes))?;
    }
    let names: Vec<_> =
        HOOKS.iter().map(|hook| hook.name).filter(|name| !programs.join(name).exists()).collect();
    for (name, program) in names.iter().zip(object.load(&names)?) {
        let path = programs.join(name);
        sys::pin(program.as_fd(), &path).with_context(|| cannot(&path))?;
    }
    Ok(())
}
