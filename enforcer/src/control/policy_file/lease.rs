//! Refuses a file that is still being written. Half a policy can be valid, and lack its `deny`.

#![expect(unsafe_code, reason = "no crate in use wraps file leases")]

use std::fs::File;
use std::os::fd::AsRawFd;

use anyhow::{Result, bail};
use nix::errno::Errno;

const F_SETSIG: i32 = 10;

#[derive(Debug, thiserror::Error)]
#[error("it is still open for writing\nhelp: write a new file, and rename it into place")]
pub struct BeingWritten;

/// Until the file is closed, a writer that opens it waits. Where the file system has no leases,
/// as over NFS, this does nothing.
pub fn hold_off_writers(file: File) -> Result<File> {
    let control = |command: i32, argument: i32| {
        // SAFETY: both commands take a number, and touch no memory.
        Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), command, argument) })
    };
    // The kernel signals us when a writer comes. Its usual signal would end the process.
    control(F_SETSIG, libc::SIGURG)?;
    // The kernel reports a close a moment before it lets go of the file.
    for _ in 0..10 {
        if control(libc::F_SETLEASE, libc::F_RDLCK) != Err(Errno::EAGAIN) {
            return Ok(file);
        }
        std::thread::sleep(std::time::Duration::from_millis(25));
    }
    bail!(BeingWritten)
}
