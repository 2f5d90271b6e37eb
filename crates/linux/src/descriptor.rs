//! Works on a file through a descriptor that is already open, so that no name is looked up twice.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::PathBuf;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use rustix::fs::{Mode, OFlags};

/// A path to the very file that is open, even after it is renamed or a mount has covered it.
pub fn path_through(descriptor: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd()).into()
}

/// Opens the same file again. An `O_PATH` handle can be checked first, since it acts on nothing.
pub fn reopen(handle: &File, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::CLOEXEC | OFlags::NOCTTY;
    Ok(rustix::fs::open(path_through(handle), flags, Mode::empty())?.into())
}

/// Waits until a write would not block, or returns false at the timeout.
/// A stream that has failed counts as ready, since a write will not wait.
pub fn await_writable(stream: BorrowedFd, timeout: Option<Duration>) -> bool {
    await_event(stream, PollFlags::POLLOUT, timeout)
}

/// Waits until a read would not block, or returns false at the timeout.
pub fn await_readable(stream: BorrowedFd, timeout: Option<Duration>) -> bool {
    await_event(stream, PollFlags::POLLIN, timeout)
}

fn await_event(stream: BorrowedFd, event: PollFlags, timeout: Option<Duration>) -> bool {
    loop {
        match ppoll(&mut [PollFd::new(stream, event)], timeout.map(Into::into), None) {
            Err(Errno::EINTR) => {}
            ready => return ready != Ok(0),
        }
    }
}
