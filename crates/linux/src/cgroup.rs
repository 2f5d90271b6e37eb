//! The cgroup v2 tree: where it is mounted, and what its cgroups are called.
//!
//! A cgroup is known by its id, which is its inode number and is never used twice in one boot.
//! A path is only a way to reach one, since the same path may be removed and made again.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sched::{CloneFlags, setns};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};

use crate::descriptor::path_through;
use crate::procfs::{self, Mount};

/// The directory that policies' paths start from.
#[derive(Clone, Debug)]
pub struct Root {
    path: PathBuf,
}

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Cgroup {
    /// From the root, with a leading slash.
    pub name: PathBuf,
    pub id: u64,
    pub path: PathBuf,
}

pub struct Walk {
    pub found: Vec<Cgroup>,
    /// Why some cgroup's children are missing.
    pub failure: Option<io::Error>,
}

impl Root {
    /// The given directory, or else the first cgroup v2 mount.
    pub fn find(given: Option<&Path>) -> Result<Self> {
        let path = match given {
            Some(path) => path.to_owned(),
            None => mounts()?.into_iter().next().map(|mount| mount.point).context(
                "cannot find cgroup v2: no cgroup2 file system is mounted\n\
                 help: boot with `systemd.unified_cgroup_hierarchy=1`, or run \
                 `mkdir -p /run/cgroup2 && mount -t cgroup2 none /run/cgroup2`",
            )?,
        };
        let cannot = || format!("cannot use {} as the cgroup root", path.display());
        ensure!(
            statfs(&path).with_context(cannot)?.filesystem_type() == CGROUP2_SUPER_MAGIC,
            "{}: it is not on a cgroup v2 file system\n\
             help: `findmnt -t cgroup2` shows the mount to give to --cgroup-root",
            cannot()
        );
        Ok(Self { path: path.canonicalize().with_context(cannot)? })
    }

    pub fn get(&self, name: &Path) -> io::Result<Cgroup> {
        let below = name.strip_prefix("/").unwrap_or(name);
        let path = self.path.join(below);
        let metadata = fs::metadata(&path)?;
        if !metadata.is_dir() {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(Cgroup { name: Path::new("/").join(below), id: metadata.ino(), path })
    }

    /// Whether this is the top of the whole tree, and not of a container's part of it.
    pub fn is_whole_tree(&self) -> bool {
        !self.path.join("cgroup.events").exists()
    }

    pub fn top(&self) -> io::Result<Cgroup> {
        self.get(Path::new("/"))
    }

    /// The cgroup that holds a process, if that lies under this root.
    pub fn of_process(&self, pid: u32) -> Result<Option<Cgroup>> {
        let below = |path: PathBuf| self.get(path.strip_prefix(&self.path).ok()?).ok();
        Ok(directories_of(pid)?.into_iter().find_map(below))
    }
}

/// The id of this process's cgroup. In a container, the mount that shows it is not the root's.
pub fn own_id() -> Result<Option<u64>> {
    Ok(directories_of(std::process::id())?
        .iter()
        .find_map(|path| Some(path.metadata().ok()?.ino())))
}

/// A process's cgroup, in each mount that shows it.
fn directories_of(pid: u32) -> Result<Vec<PathBuf>> {
    let lines = fs::read(format!("/proc/{pid}/cgroup"))
        .with_context(|| format!("cannot find the cgroup of process {pid}"))?;
    // A workload names its own cgroups, and need not use UTF-8.
    let own = lines.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"0::"));
    let own = own.map(OsStr::from_bytes);
    // The kernel gives both paths from the root of our cgroup namespace.
    let through = |Mount { root, point, .. }| {
        point.join(Path::new(own?).strip_prefix(root).ok()?).canonicalize().ok()
    };
    Ok(mounts()?.into_iter().filter_map(through).collect())
}

/// The cgroup v2 mounts of this process.
fn mounts() -> Result<Vec<Mount>> {
    let mounts = procfs::mounts("self").context("cannot read the mount table")?;
    Ok(mounts.into_iter().filter(|mount| mount.fs_type == "cgroup2").collect())
}

impl Cgroup {
    /// The name as text. Bytes that are not UTF-8 are replaced.
    pub fn label(&self) -> String {
        self.name.to_string_lossy().into_owned()
    }

    /// Moves this process into it. It goes by descriptor, since whoever owns the parent could have
    /// put an uncovered cgroup in the place of an empty one.
    pub fn join(&self) -> Result<()> {
        let join = |directory| fs::write(path_through(&directory).join("cgroup.procs"), "0");
        let joined = self.open().and_then(join);
        joined.with_context(|| format!("cannot join cgroup {}", self.path.display()))
    }

    /// As [`Self::join`]. From a container's cgroup namespace no cgroup outside it can be joined, so
    /// this first enters the host's, if it may.
    pub fn join_from_any_namespace(&self) -> Result<()> {
        self.join().or_else(|error| {
            let hosts = File::open("/proc/1/ns/cgroup");
            let entered =
                hosts.is_ok_and(|hosts| setns(hosts, CloneFlags::CLONE_NEWCGROUP).is_ok());
            if entered { self.join() } else { Err(error) }
        })
    }

    pub fn depth(&self) -> usize {
        self.name.components().count() - 1
    }

    /// Opens this very cgroup, and not another that has taken its path.
    pub fn open(&self) -> io::Result<File> {
        let directory = File::open(&self.path)?;
        if directory.metadata()?.ino() != self.id {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(directory)
    }

    /// A cgroup that has gone has no children.
    pub fn children(&self) -> io::Result<Vec<Self>> {
        let entries = match fs::read_dir(&self.path) {
            Err(error) if is_gone(&error) => return Ok(Vec::new()),
            entries => entries?,
        };
        let directories = entries
            .flatten()
            .filter(|entry| entry.file_type().is_ok_and(|file_type| file_type.is_dir()));
        Ok(directories
            .map(|entry| Self {
                name: self.name.join(entry.file_name()),
                id: entry.ino(),
                path: entry.path(),
            })
            .collect())
    }

    /// This cgroup and all below it that can be read, each before its children.
    ///
    /// A workload can nest its cgroups past `PATH_MAX`. That hides only what lies there.
    pub fn walk(&self) -> Walk {
        let (mut walk, mut next) = (Walk { found: vec![self.clone()], failure: None }, 0);
        while let Some(cgroup) = walk.found.get(next) {
            match cgroup.children() {
                Ok(children) => walk.found.extend(children),
                Err(error) => walk.failure = Some(error),
            }
            next += 1;
        }
        walk
    }

    /// The processes of this cgroup alone. One outside our PID namespace shows as zero.
    pub fn processes(&self) -> io::Result<Vec<u32>> {
        let list = fs::read_to_string(self.path.join("cgroup.procs"))?;
        Ok(list.lines().filter_map(|line| line.parse().ok()).collect())
    }

    /// Whether any process may be in it, or below it.
    pub fn is_populated(&self) -> bool {
        !fs::read_to_string(self.path.join("cgroup.events"))
            .is_ok_and(|events| events.contains("populated 0"))
    }

    /// Whether the kernel may still hold a removed cgroup below it. An open socket has that effect.
    pub fn has_dying_descendants(&self) -> bool {
        !fs::read_to_string(self.path.join("cgroup.stat"))
            .is_ok_and(|stat| stat.lines().any(|line| line == "nr_dying_descendants 0"))
    }

    pub fn create_child(&self, name: &str) -> Result<Self> {
        let path = self.path.join(name);
        let id = fs::create_dir(&path)
            .and_then(|()| fs::metadata(&path))
            .with_context(|| format!("cannot create the cgroup {}", path.display()))?
            .ino();
        Ok(Self { name: self.name.join(name), id, path })
    }

    /// Kills every process in it, and waits until they have gone.
    pub fn empty(&self) -> Result<()> {
        fs::write(self.path.join("cgroup.kill"), "1")?;
        self.wait_until_empty(Duration::from_secs(10))
    }

    /// Kills every process in it, and removes it with all below it.
    pub fn destroy(&self) -> Result<()> {
        let destroy = || -> Result<()> {
            self.empty()?;
            for cgroup in self.walk().found.iter().rev() {
                fs::remove_dir(&cgroup.path)?;
            }
            Ok(())
        };
        destroy().with_context(|| format!("cannot remove the cgroup {}", self.path.display()))
    }

    fn wait_until_empty(&self, limit: Duration) -> Result<()> {
        let mut events = File::open(self.path.join("cgroup.events"))?;
        let deadline = Instant::now() + limit;
        while Instant::now() < deadline {
            let mut text = String::new();
            events.rewind()?;
            events.read_to_string(&mut text)?;
            if text.lines().any(|line| line == "populated 0") {
                return Ok(());
            }
            // The kernel spaces out its notifications, so a short timeout is the quicker signal.
            let _ = poll(&mut [PollFd::new(events.as_fd(), PollFlags::POLLPRI)], 2_u8);
        }
        bail!("a killed process is still in it")
    }
}

/// Whether an error only says that a cgroup has been removed.
pub fn is_gone(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENODEV | libc::ENOTDIR))
        || error.kind() == io::ErrorKind::NotFound
}
