//! Gets hold of another process's socket, which takes the right to trace that process.

use std::os::fd::{OwnedFd, RawFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

/// Each open descriptor of a thread, and what it leads to.
pub fn descriptors(thread: u32) -> io::Result<Vec<(RawFd, PathBuf)>> {
    let describe = |entry: fs::DirEntry| {
        Some((entry.file_name().to_str()?.parse().ok()?, fs::read_link(entry.path()).ok()?))
    };
    Ok(fs::read_dir(format!("/proc/{thread}/fd"))?.flatten().filter_map(describe).collect())
}

/// The inode of the socket that a descriptor leads to, if it leads to one.
pub fn inode(target: &Path) -> Option<u64> {
    target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}

/// A copy of the descriptor, if it still leads to that inode.
pub fn borrow(process: u32, descriptor: RawFd, inode: u64) -> io::Result<OwnedFd> {
    let process = Pid::from_raw(process.cast_signed()).ok_or(io::ErrorKind::NotFound)?;
    let handle = pidfd_open(process, PidfdFlags::empty())?;
    let socket = pidfd_getfd(handle, descriptor, PidfdGetfdFlags::empty())?;
    if rustix::fs::fstat(&socket)?.st_ino != inode {
        return Err(io::ErrorKind::NotFound.into());
    }
    Ok(socket)
}
