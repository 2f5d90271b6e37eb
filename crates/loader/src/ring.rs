//! How far a ring buffer has been read and written, which aya's reader does not tell.

#![expect(unsafe_code, reason = "the positions are in pages that the kernel shares")]

use std::io;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

use super::sys;

/// In bytes since the buffer was made.
#[derive(Clone, Copy, Debug, Default)]
pub struct Positions {
    pub read: u64,
    pub written: u64,
}

pub fn positions(pin: &Path) -> io::Result<Positions> {
    positions_of(sys::get(pin)?.as_fd())
}

pub fn positions_of(ring: BorrowedFd<'_>) -> io::Result<Positions> {
    let size = NonZeroUsize::new(rustix::param::page_size()).ok_or(io::ErrorKind::Unsupported)?;
    // The reader's position starts the first page, and the writers' the second.
    let first_word = |page: usize| -> io::Result<u64> {
        let offset = (page * size.get()) as i64;
        // SAFETY: the new mapping overlaps nothing, is read within its length, and is then unused.
        unsafe {
            let memory =
                mmap(None, size, ProtFlags::PROT_READ, MapFlags::MAP_SHARED, ring, offset)?;
            let word = memory.cast::<u64>().read_volatile();
            munmap(memory, size.get())?;
            Ok(word)
        }
    };
    Ok(Positions { read: first_word(0)?, written: first_word(1)? })
}
