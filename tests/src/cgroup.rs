//! The lab's cgroups. Every one lies in a subtree that the lab made, and only that is ever killed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::atomic::{AtomicU32, Ordering};

use crate::wait::poll_until_timeout;

/// A cgroup in a lab's subtree.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The descendant at `relative`, created if it is missing.
    pub fn child(&self, relative: &str) -> Self {
        let path = self.0.join(relative.trim_start_matches('/'));
        fs::create_dir_all(&path).expect("create a cgroup");
        Self(path)
    }

    pub fn children(&self) -> Vec<Self> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries.map(|entry| entry.path()).filter(|path| path.is_dir()).map(Self).collect()
    }

    /// The kernel's id, which names the directory of its links.
    pub fn id(&self) -> u64 {
        fs::metadata(&self.0).expect("a cgroup that exists").ino()
    }

    /// Whether any process lives here or below. A removed cgroup has none.
    pub fn is_populated(&self) -> bool {
        fs::read_to_string(self.0.join("cgroup.events"))
            .is_ok_and(|events| events.contains("populated 1"))
    }

    /// Makes the command join this cgroup before it executes.
    #[expect(unsafe_code, reason = "only `pre_exec` runs between fork and exec")]
    pub(crate) fn adopt(&self, command: &mut Command) {
        let members = File::options().write(true).open(self.0.join("cgroup.procs"));
        let mut members = members.expect("open cgroup.procs");
        // SAFETY: the closure makes only system calls, and neither allocates nor locks.
        unsafe {
            command.pre_exec(move || {
                // A shell ignores these in a background job, and its children would inherit that.
                for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
                    libc::signal(signal, libc::SIG_DFL);
                }
                members.write_all(b"0")
            })
        };
    }

    /// Removes this cgroup and its descendants, which must hold no process.
    pub fn remove(&self) -> io::Result<()> {
        self.children().iter().try_for_each(Self::remove)?;
        fs::remove_dir(&self.0)
    }
}

/// The top of a lab's cgroups. Dropping it ends every process inside and removes them all.
pub(crate) struct Subtree(pub Cgroup);

impl Subtree {
    pub fn new() -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let mount = mount_point();
        loop {
            let serial = MADE.fetch_add(1, Ordering::Relaxed);
            let path = mount.join(format!("enforcer-lab-{}-{serial}", process::id()));
            match fs::create_dir(&path) {
                Ok(()) => return Self(Cgroup(path)),
                // A killed process with the same id left this cgroup behind, so try another name.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                Err(error) => panic!("create {}: {error}", path.display()),
            }
        }
    }
}

impl Drop for Subtree {
    fn drop(&mut self) {
        let removed = poll_until_timeout(|| {
            fs::write(self.0.path().join("cgroup.kill"), "1").and_then(|()| self.0.remove()).ok()
        });
        if removed.is_none() {
            eprintln!("could not remove {}", self.0.path().display());
        }
    }
}

fn mount_point() -> PathBuf {
    let table = fs::read_to_string("/proc/self/mounts").expect("read the mount table");
    let found = table.lines().find_map(|line| {
        let mut fields = line.split(' ').skip(1);
        let (path, kind) = (fields.next()?, fields.next()?);
        (kind == "cgroup2").then(|| path.into())
    });
    found.expect("the lab needs a mounted cgroup2 file system")
}
