//! What `/proc` says of a workload's process. It may end at any moment, and chooses its own names.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::{fs, io};

use rustix::thread::CapabilitySet;

use linux::sockets::Namespace;

/// A process, as one of its threads has it. Threads can differ in all but the id.
#[derive(Clone, Debug)]
pub struct Process {
    pub id: u32,
    pub thread: u32,
    pub name: String,
    pub rights: Rights,
    pub network: Option<Namespace>,
}

/// What decides its access to files. The ids are those of the host.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Rights {
    /// Real, effective, saved and file system.
    pub uids: [u32; 4],
    pub gid: u32,
    pub groups: Vec<u32>,
    /// The permitted set, if it is in the host's user namespace.
    pub capabilities: CapabilitySet,
    pub mounts: u64,
    /// The device and inode of its root directory.
    pub root: (u64, u64),
}

impl Process {
    pub fn read(thread: u32) -> io::Result<Self> {
        let path = |name: &str| format!("/proc/{thread}/{name}");
        let status = fs::read(path("status"))?;
        let status = String::from_utf8_lossy(&status);
        let field = |name: &str| {
            let value =
                status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(":\t"));
            value.ok_or_else(|| io::Error::other(format!("its status has no {name}")))
        };
        let numbers = |name| -> io::Result<Vec<u32>> {
            field(name)?.split_whitespace().map(|it| it.parse().map_err(io::Error::other)).collect()
        };
        let ids = |name| -> io::Result<[u32; 4]> {
            numbers(name)?.try_into().map_err(|_| io::Error::other("its status has too few ids"))
        };
        let permitted = u64::from_str_radix(field("CapPrm")?, 16).map_err(io::Error::other)?;
        let of_host = fs::read_link(path("ns/user"))? == fs::read_link("/proc/self/ns/user")?;
        let root = fs::metadata(path("root"))?;
        Ok(Self {
            id: field("Tgid")?.parse().map_err(io::Error::other)?,
            thread,
            name: field("Name")?.to_owned(),
            rights: Rights {
                uids: ids("Uid")?,
                gid: ids("Gid")?[1],
                groups: numbers("Groups")?,
                capabilities: CapabilitySet::from_bits_retain(if of_host { permitted } else { 0 }),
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
        let variable = |entry: &[u8]| {
            let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
            Some((OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
        };
        Ok(fs::read(self.path("environ"))?.split(|&byte| byte == 0).filter_map(variable).collect())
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
