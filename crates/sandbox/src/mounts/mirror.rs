//! Replaces a directory with a tmpfs that shows the same contents, less the sockets.
//!
//! A mount over a socket vanishes when its daemon makes the socket anew. In a mirror, nothing that
//! the host creates later appears at all.
//!
//! This runs as root over directories that the account may be changing. So each entry is opened
//! once, without following links, and then used through that descriptor; and all writes go through
//! the descriptor of the new tmpfs.

use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::fs::{lchown, symlink};
use std::path::Path;

use nix::fcntl::readlinkat;
use rustix::mount::{mount_bind, mount_bind_recursive};

use super::api::{attach, new_mount};
use crate::daemons::{Hidden, Treatment};
use linux::descriptor::path_through;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keep {
    AllButSockets,
    /// Allowed sockets, and the directories that lead to them.
    OnlyAllowed,
}

/// Does nothing if there is no such directory.
pub(super) fn replace(directory: &Path, keep: Keep, hidden: &Hidden) -> io::Result<()> {
    let Some(original) = Entry::open(directory)?.filter(|entry| entry.metadata.is_dir()) else {
        return Ok(());
    };
    let tmpfs = new_mount("tmpfs", &[])?;
    attach(&tmpfs, &original.handle)?;
    fill(&original, &path_through(&tmpfs).join("."), directory, keep, hidden)
}

/// For a socket whose directory has other uses. Does nothing if there is no such socket.
pub(super) fn cover_socket(path: &Path) -> io::Result<()> {
    if let Some(socket) = Entry::open(path)?.filter(|e| e.metadata.file_type().is_socket()) {
        mount_bind("/dev/null", path_through(&socket.handle))?;
    }
    Ok(())
}

struct Entry {
    handle: File,
    metadata: Metadata,
}

impl Entry {
    /// `None` if it is gone, or is a FUSE mount that is dead or closed even to root.
    fn open(path: &Path) -> io::Result<Option<Self>> {
        use ErrorKind::{NotConnected, NotFound, PermissionDenied};
        let flags = libc::O_PATH | libc::O_NOFOLLOW;
        let opened = OpenOptions::new().read(true).custom_flags(flags).open(path);
        match opened.and_then(|handle| Ok(Self { metadata: handle.metadata()?, handle })) {
            Err(e) if matches!(e.kind(), NotFound | PermissionDenied | NotConnected) => Ok(None),
            entry => entry.map(Some),
        }
    }

    /// Finds the sockets of other network namespaces, which /proc/net/unix does not list.
    fn holds_socket(&self) -> bool {
        let is_socket = |entry: fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_socket());
        fs::read_dir(path_through(&self.handle))
            .is_ok_and(|entries| entries.flatten().any(is_socket))
    }

    fn bind_at(&self, copy: &Path) -> io::Result<()> {
        if self.metadata.is_dir() {
            fs::create_dir(copy)?;
        } else {
            File::create_new(copy)?;
        }
        match mount_bind_recursive(path_through(&self.handle), copy) {
            // Removed since it was opened, or a mount that refuses copies: it stays out of sight.
            Err(rustix::io::Errno::NOENT | rustix::io::Errno::INVAL) => {
                fs::remove_file(copy).or_else(|_| fs::remove_dir(copy))
            }
            result => Ok(result?),
        }
    }
}

/// Fills the empty directory `copy`, which the command will know as `path`.
fn fill(original: &Entry, copy: &Path, path: &Path, keep: Keep, hidden: &Hidden) -> io::Result<()> {
    for listed in fs::read_dir(path_through(&original.handle))? {
        let listed = listed?;
        let (copy, path) = (copy.join(listed.file_name()), path.join(listed.file_name()));
        let wanted = hidden.allowed.iter().any(|socket| socket.starts_with(&path));
        if keep == Keep::OnlyAllowed && !wanted {
            continue;
        }
        let Some(entry) = Entry::open(&listed.path())? else { continue };

        let kind = entry.metadata.file_type();
        if kind.is_symlink() {
            symlink(readlinkat(&entry.handle, "")?, &copy)?;
            lchown(&copy, Some(entry.metadata.uid()), Some(entry.metadata.gid()))?;
        } else if kind.is_dir() {
            let inside = match (keep, hidden.treatment(&path)) {
                (_, Treatment::Omit) if !wanted => continue,
                (Keep::OnlyAllowed, _) | (_, Treatment::Omit) => Keep::OnlyAllowed,
                (_, Treatment::Mirror) => Keep::AllButSockets,
                (_, Treatment::Inspect) if entry.holds_socket() => Keep::AllButSockets,
                (_, Treatment::Inspect | Treatment::Share) => {
                    entry.bind_at(&copy)?;
                    continue;
                }
            };
            fs::create_dir(&copy)?;
            fill(&entry, &copy, &path, inside, hidden)?;
        } else if wanted || !kind.is_socket() {
            entry.bind_at(&copy)?;
        }
    }
    lchown(copy, Some(original.metadata.uid()), Some(original.metadata.gid()))?;
    fs::set_permissions(copy, Permissions::from_mode(original.metadata.mode() & 0o7777))
}
