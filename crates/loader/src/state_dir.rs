//! The directory of pins, and its locks.
//!
//! ```text
//! quarantined               a map that every layout shares
//! keys                      another, once a profile needs an authority
//! layout-N/maps/NAME
//! layout-N/programs/BUILD/HOOK
//! layout-N/programs/BUILD/basic     says that a run has only the basic programs
//! layout-N/links/CGROUP-ID/HOOK     the same in every layout, so any release can take over
//! locks/NAME                directories, held with flock
//! runs/ID/                  the same again, for each `enforcer run`
//! ```
//!
//! Only root can enter it, so no other user can hold a lock or a pin.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use enforcer_common::state::LAYOUT;
use rustix::mount::{MountFlags, mount};

use crate::links::Links;
use crate::lock::Lock;
use crate::pins::{list, make, remove};

const USUAL_MOUNT: &str = "/sys/fs/bpf";
/// The names of the pins that every layout shares.
pub const QUARANTINE_PIN: &str = "quarantined";
pub const KEYS_PIN: &str = "keys";

#[derive(Clone, Debug)]
pub struct StateDir(PathBuf);

impl StateDir {
    /// Names the directory without creating or checking it.
    pub fn at(path: &Path) -> Self {
        Self(path.to_owned())
    }

    pub fn create(path: &Path) -> Result<Self> {
        let cannot = || format!("cannot keep state in {}", path.display());
        let path = std::path::absolute(path).with_context(cannot)?;
        let existing = path.ancestors().find(|path| path.exists()).unwrap_or(&path);
        if existing == Path::new(USUAL_MOUNT) && shares_mounts_with_init() {
            mount_usual().with_context(cannot)?;
        }
        ensure!(
            is_bpffs(existing),
            "{}: it is not on a BPF file system\n\
             help: run `mount -t bpf bpf {USUAL_MOUNT}` on the host, or give --state-dir",
            cannot()
        );
        ensure!(
            !path.strip_prefix(existing)?.to_string_lossy().contains('.'),
            "{}: a BPF file system allows no dot in a name",
            cannot()
        );
        make(&path).with_context(cannot)?;
        let metadata = fs::metadata(&path).with_context(cannot)?;
        ensure!(
            metadata.uid() == rustix::process::geteuid().as_raw(),
            "{}: it belongs to user {}, who could remove the pins\nhelp: remove it, or give --state-dir",
            cannot(),
            metadata.uid()
        );
        if metadata.mode() & 0o077 != 0 {
            fs::set_permissions(&path, fs::Permissions::from_mode(0o700)).with_context(cannot)?;
        }
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Whether this is the directory of one `enforcer run`.
    pub fn is_run(&self) -> bool {
        self.0.parent().is_some_and(|parent| parent.ends_with("runs"))
    }

    pub(crate) fn layout(&self) -> PathBuf {
        self.0.join(format!("layout-{LAYOUT}"))
    }

    /// Where the current layout pins its maps.
    pub(crate) fn maps(&self) -> PathBuf {
        self.layout().join("maps")
    }

    /// The layouts of other releases, and any of ours that was set aside as damaged.
    pub(crate) fn other_layouts(&self) -> io::Result<Vec<PathBuf>> {
        let is_layout = |path: &PathBuf| {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"layout-"))
        };
        let ours = self.layout();
        Ok(list(&self.0)?.into_iter().filter(|path| is_layout(path) && *path != ours).collect())
    }

    pub(crate) fn layouts(&self) -> io::Result<Vec<PathBuf>> {
        Ok(self.other_layouts()?.into_iter().chain([self.layout()]).collect())
    }

    /// Whether any layout still enforces on any cgroup.
    pub fn has_attached_links(&self) -> io::Result<bool> {
        for layout in self.layouts()? {
            for cgroup in Links::cgroups(&layout)? {
                if Links::of(&layout, cgroup).any_attached()? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    pub(crate) fn quarantine_pin(&self) -> PathBuf {
        self.0.join(QUARANTINE_PIN)
    }

    pub fn run(&self, id: &str) -> Self {
        Self(self.0.join("runs").join(id))
    }

    pub fn runs(&self) -> io::Result<Vec<Self>> {
        Ok(list(&self.0.join("runs"))?.into_iter().map(Self).collect())
    }

    /// Whether `run` has used it, and neither a daemon nor `apply` has. Each leaves its locks behind.
    pub fn has_held_only_runs(&self) -> bool {
        let has_lock = |name| self.0.join("locks").join(name).exists();
        has_lock("runs") && !has_lock("write") && !has_lock("quarantine")
    }

    pub fn lock(&self, name: &str) -> Result<Lock> {
        Lock::exclusive(self.lock_file(name)?)
            .with_context(|| format!("cannot lock {}", self.0.display()))
    }

    /// The path of the quarantine lock. A command that changes a workload closes that lock, so a
    /// daemon learns of the change by watching this path.
    pub fn notify_path(&self) -> Result<PathBuf> {
        self.lock_file("quarantine").map(|_| self.0.join("locks/quarantine"))
    }

    /// The lock that a daemon or a `run` holds for life, or `None` if one holds it now.
    pub fn try_own(&self) -> Result<Option<Lock>> {
        self.try_lock(File::try_lock)
    }

    /// Takes the owner's lock shared, which keeps a daemon from starting. `None` if one is running.
    pub fn try_borrow(&self) -> Result<Option<Lock>> {
        self.try_lock(File::try_lock_shared)
    }

    fn try_lock(&self, how: fn(&File) -> Result<(), TryLockError>) -> Result<Option<Lock>> {
        Ok(Lock::try_with(self.lock_file("owner")?, how)?)
    }

    fn lock_file(&self, name: &str) -> Result<File> {
        let path = self.0.join("locks").join(name);
        let file = make(&path).and_then(|()| File::open(&path));
        file.with_context(|| format!("cannot open the lock {}", path.display()))
    }

    /// Drops every pin under it.
    pub fn remove(&self) -> Result<()> {
        remove(&self.0).with_context(|| format!("cannot remove {}", self.0.display()))
    }
}

fn is_bpffs(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|stat| stat.f_type as u32 == libc::BPF_FS_MAGIC as u32)
}

/// A mount made in a private namespace would end with it, and take the enforcement along.
fn shares_mounts_with_init() -> bool {
    let namespace = |pid| fs::read_link(format!("/proc/{pid}/ns/mnt")).ok();
    std::process::id() != 1 && namespace("1").is_some() && namespace("1") == namespace("self")
}

fn mount_usual() -> Result<()> {
    if is_bpffs(Path::new(USUAL_MOUNT)) {
        return Ok(());
    }
    // Two processes that both mounted it would hide each other's pins.
    let point = File::open(USUAL_MOUNT)?;
    point.lock()?;
    if !is_bpffs(Path::new(USUAL_MOUNT)) {
        let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        mount("bpf", USUAL_MOUNT, "bpf", flags, c"mode=700")?;
    }
    Ok(())
}
