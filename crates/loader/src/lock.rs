//! The `flock` locks that keep writers apart. A writable map is opened only by showing one.

use std::fs::{File, TryLockError};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

/// A lock on a directory. It is released when it is dropped, or when its process dies.
#[derive(Debug)]
pub struct Lock(File);

/// A process that is given the descriptor shares the lock.
impl AsFd for Lock {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Lock {
    /// Waits until nobody else holds the lock.
    pub(crate) fn exclusive(directory: File) -> io::Result<Self> {
        directory.lock().map(|()| Self(directory))
    }

    /// Waits until nobody holds the lock exclusively.
    pub(crate) fn shared(directory: &Path) -> io::Result<Self> {
        let directory = File::open(directory)?;
        directory.lock_shared().map(|()| Self(directory))
    }

    /// `None` if another holder is in the way.
    pub(crate) fn try_with(
        directory: File,
        try_lock: fn(&File) -> Result<(), TryLockError>,
    ) -> io::Result<Option<Self>> {
        match try_lock(&directory) {
            Ok(()) => Ok(Some(Self(directory))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}
