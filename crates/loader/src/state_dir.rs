//! The directory of pins, and its locks.
//!
//! ```text
//! quarantined               a map that every layout shares
//! layout-N/maps/NAME
//! layout-N/programs/BUILD/HOOK
//! layout-N/links/CGROUP-ID/HOOK     the same in every layout, so any release can take over
//! locks/NAME                directories, held with flock
//! runs/ID/                  the same again, for each `enforcer run`
//! ```
//!
//! Only root can enter it, so no other user can hold a lock or a pin.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use enforcer_common::state::LAYOUT;
use nix::mount::{MsFlags, mount};
use nix::sys::statfs::{BPF_FS_MAGIC, statfs};

use super::links::Links;

const USUAL_MOUNT: &str = "/sys/fs/bpf";

#[derive(Clone, Debug)]
pub struct StateDir(PathBuf);

/// Released when it is dropped, or when its process dies.
#[derive(Debug)]
pub struct Lock(File);

/// A process that is given the descriptor shares the lock.
impl std::os::fd::AsFd for Lock {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl StateDir {
    /// The directory as it is, which may not exist.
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
            metadata.uid() == nix::unistd::geteuid().as_raw(),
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

    pub(super) fn layout(&self) -> PathBuf {
        self.0.join(format!("layout-{LAYOUT}"))
    }

    /// The layouts of other releases, and any of ours that was set aside as damaged.
    pub(super) fn other_layouts(&self) -> io::Result<Vec<PathBuf>> {
        let is_layout = |path: &PathBuf| {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"layout-"))
        };
        let ours = self.layout();
        Ok(list(&self.0)?.into_iter().filter(|path| is_layout(path) && *path != ours).collect())
    }

    pub(super) fn layouts(&self) -> io::Result<Vec<PathBuf>> {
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

    pub(super) fn quarantined(&self) -> PathBuf {
        self.0.join("quarantined")
    }

    pub fn run(&self, id: &str) -> Self {
        Self(self.0.join("runs").join(id))
    }

    pub fn runs(&self) -> io::Result<Vec<Self>> {
        Ok(list(&self.0.join("runs"))?.into_iter().map(Self).collect())
    }

    pub fn lock(&self, name: &str) -> Result<Lock> {
        let file = self.lock_file(name)?;
        file.lock().with_context(|| format!("cannot lock {}", self.0.display()))?;
        Ok(Lock(file))
    }

    /// The quarantine's lock. A command that changes a workload closes it, which a daemon can see.
    pub fn notify_path(&self) -> Result<PathBuf> {
        self.lock_file("quarantine").map(|_| self.0.join("locks/quarantine"))
    }

    /// The lock that a daemon or a `run` holds for life, or `None` if one holds it now.
    pub fn try_own(&self) -> Result<Option<Lock>> {
        self.try_lock(File::try_lock)
    }

    /// Keeps a daemon from starting, or returns `None` if one is running. Many can hold this.
    pub fn try_borrow(&self) -> Result<Option<Lock>> {
        self.try_lock(File::try_lock_shared)
    }

    fn try_lock(&self, how: fn(&File) -> Result<(), TryLockError>) -> Result<Option<Lock>> {
        let file = self.lock_file("owner")?;
        match how(&file) {
            Ok(()) => Ok(Some(Lock(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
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

pub(super) fn make(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// A directory's entries. A missing directory has none.
pub(super) fn list(path: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}

/// Removes a pin or a directory, if it is there.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

fn is_bpffs(path: &Path) -> bool {
    statfs(path).is_ok_and(|about| about.filesystem_type() == BPF_FS_MAGIC)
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
        let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
        mount(Some("bpf"), USUAL_MOUNT, Some("bpf"), flags, Some("mode=700"))?;
    }
    Ok(())
}
