//! The one way in which a tool's path is opened. The kernel resolves it beneath the allowed folder
//! in a single call, so nothing that is swapped meanwhile can lead out.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

use super::Intent;
use crate::refusal::{Reason, ReasonExt, Refusal};

/// The kernel gives up on a `..` while anything on the machine is being renamed.
const TRIES: usize = 16;

/// A file to read, or the folder and the name of one to write.
pub struct Place {
    /// Only a reference. Really opening a device or a FIFO would have effects, or block.
    pub(super) handle: File,
    pub(super) name: Option<OsString>,
}

/// `folder` is a real path. It is opened anew, since it may have been removed and made again.
pub fn open(folder: &Path, path: &Path, intent: Intent) -> Result<Place, Refusal> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let folder = openat2(CWD, folder, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    let folder = &folder.map_err(std::io::Error::from)?;
    let resolve = |path: &Path, more| {
        let flags = flags | more;
        let within = ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS;
        let path = if path.as_os_str().is_empty() { ".".as_ref() } else { path };
        let mut tries = (0..TRIES).map(|_| openat2(folder, path, flags, Mode::empty(), within));
        match tries.find(|result| !matches!(result, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN))
        {
            Ok(handle) => Ok(File::from(handle)),
            Err(Errno::XDEV | Errno::LOOP) => Err(Reason::PathNotAllowed
                .because("the path leads out of its folder, or through an absolute link")),
            Err(errno) => Err(std::io::Error::from(errno).into()),
        }
    };
    let is_folder = path.as_os_str().as_bytes().ends_with(b"/");
    match (intent, path.parent().zip(path.file_name()).filter(|_| !is_folder)) {
        (Intent::Read, _) => {
            let handle = resolve(path, OFlags::empty())?;
            ordinary(&handle.metadata()?)?;
            Ok(Place { handle, name: None })
        }
        (Intent::Write, Some((parent, name))) => {
            let place =
                Place { handle: resolve(parent, OFlags::DIRECTORY)?, name: Some(name.into()) };
            place.path().symlink_metadata().map_or(Ok(()), |old| ordinary(&old))?;
            Ok(place)
        }
        (Intent::Write, None) => Err(Reason::SpecialFile.because("the path names a folder")),
    }
}

fn ordinary(file: &Metadata) -> Result<(), Refusal> {
    match (file.is_file(), file.nlink()) {
        (false, _) => Err(Reason::SpecialFile.because("it is not a regular file")),
        (true, 2..) => {
            Err(Reason::HardLink.because("the file has another name, which could be anywhere"))
        }
        (true, _) => Ok(()),
    }
}

impl Place {
    /// A path through `/proc` that still leads here if anything has been renamed since.
    pub fn path(&self) -> PathBuf {
        self.named(self.descriptor())
    }

    /// The real path, as the kernel reports it now.
    pub fn location(&self) -> std::io::Result<PathBuf> {
        let location = fs::read_link(self.descriptor())?;
        // The kernel adds a word to the name of what has been removed, which no pattern would match.
        if location.as_os_str().as_bytes().ends_with(b" (deleted)") {
            return Err(Errno::NOENT.into());
        }
        Ok(self.named(location))
    }

    fn descriptor(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd()).into()
    }

    fn named(&self, mut path: PathBuf) -> PathBuf {
        path.extend(&self.name);
        path
    }
}
