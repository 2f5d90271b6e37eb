//! What `/proc` says of a workload's process. It may end at any moment, and chooses its own names.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::{fs, io};

use rustix::thread::CapabilitySet;

use linux::procfs;
use linux::sockets::{Namespace, owns_routed_namespace};

/// A process, as seen through one of its threads. Threads can differ in everything but `id`.
#[derive(Clone, Debug)]
pub struct Process {
    pub id: u32,
    pub thread: u32,
    pub name: String,
    pub credentials: Credentials,
    pub network: Option<Namespace>,
}

/// What decides its access to files. The ids are those of the host.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Credentials {
    /// Real, effective, saved and file system.
    pub uids: [u32; 4],
    pub gid: u32,
    pub groups: Vec<u32>,
    /// The permitted set, if it is in the host's user namespace.
    pub capabilities: CapabilitySet,
    /// The permitted set, if it is in another user namespace that owns a network with a way out.
    pub over_own_network: CapabilitySet,
    pub mounts: u64,
    /// The device and inode of its root directory.
    pub root: (u64, u64),
}

impl Process {
    pub fn read(thread: u32) -> io::Result<Self> {
        let path = |name: &str| format!("/proc/{thread}/{name}");
        let status = procfs::status(thread)?;
        let of_host = fs::read_link(path("ns/user"))? == fs::read_link("/proc/self/ns/user")?;
        let permitted = CapabilitySet::from_bits_retain(status.capprm);
        let permitted_if = |holds| if holds { permitted } else { CapabilitySet::empty() };
        let owns_network = !of_host && !permitted.is_empty() && owns_routed_namespace(thread)?;
        let root = fs::metadata(path("root"))?;
        Ok(Self {
            id: status.tgid.cast_unsigned(),
            thread,
            name: status.name,
            credentials: Credentials {
                uids: [status.ruid, status.euid, status.suid, status.fuid],
                gid: status.egid,
                groups: status.groups,
                capabilities: permitted_if(of_host),
                over_own_network: permitted_if(owns_network),
                mounts: fs::metadata(path("ns/mnt"))?.ino(),
                root: (root.dev(), root.ino()),
            },
            network: Namespace::of(thread),
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.thread).into()
    }

    pub fn environment(&self) -> io::Result<Vec<(OsString, OsString)>> {
        procfs::environment(self.thread)
    }

    /// The file name of its executable, which a change of `comm` does not hide.
    pub fn program(&self) -> io::Result<String> {
        let executable = fs::read_link(self.path("exe"))?;
        Ok(executable.file_name().unwrap_or_default().to_string_lossy().into_owned())
    }
}

/// Whether an error may only say that the process has ended.
pub fn has_ended(thread: u32, error: &io::Error) -> bool {
    Namespace::of(thread).is_none()
        || error.kind() == io::ErrorKind::NotFound
        || error.raw_os_error() == Some(libc::ESRCH)
}
