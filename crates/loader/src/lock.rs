//! The `flock` locks that keep writers apart. A writable map is opened only by showing one.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

/// A lock on a directory. It is released when it is dropped, or when its process dies.
#[derive(Debug)]
pub struct Lock(#[expect(dead_code, reason = "the open file is the lock")] File);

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
