//! Finds a log, as root, at a path that a workload may have had a hand in.
//!
//! The path is walked one name at a time, by descriptor, so nothing can be swapped between a check
//! and a use. What is found is only a handle, which has acted on nothing.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use rustix::fs::{CWD, Mode, OFlags, PROC_SUPER_MAGIC, fstatfs, openat, readlinkat};
use rustix::io::Errno;

/// The kernel's own limit on the links in one path.
const MAX_LINKS: usize = 40;

pub struct Found {
    /// Open for appending if it was created just now, and otherwise an `O_PATH` handle.
    pub handle: File,
    pub created: bool,
    pub folder: File,
    pub name: OsString,
    /// Whether the path ends in a link, so that the file is known by another name.
    pub by_link: bool,
}

/// Where a walk ended.
struct End {
    folder: File,
    name: OsString,
    entry: Option<File>,
    by_link: bool,
    /// The links on the way that other users made, and their owners.
    foreign_links: Vec<(OsString, u32)>,
}

/// Creates the file if there is none. `caller` is a user whose file it may be, beside us and root.
pub fn find(absolute: &Path, caller: Option<u32>) -> Result<Found> {
    let End { folder, name, entry, by_link, foreign_links } = walk(absolute)?;
    let about_folder = folder.metadata()?;
    // A user's link may lead to that user's own folder, and never steers root elsewhere.
    if let Some((link, owner)) = foreign_links.iter().find(|link| link.1 != about_folder.uid()) {
        bail!(planted_link(link, *owner));
    }
    let (handle, created) = match entry {
        Some(handle) => (handle, false),
        None => match create(&folder, name.as_ref()) {
            // Another run may have made it just now.
            Err(Errno::EXIST) => (open_handle(&folder, name.as_ref(), OFlags::NOFOLLOW)?, false),
            file => (file?, true),
        },
    };
    if !created && others_can_write(&about_folder) {
        refuse_planted(&handle.metadata()?, caller)?;
    }
    Ok(Found { handle, created, folder, name, by_link })
}

fn walk(absolute: &Path) -> Result<End> {
    let mut folder = open_handle(CWD, "/".as_ref(), OFlags::empty())?;
    let mut rest: VecDeque<OsString> = absolute.iter().map(Into::into).collect();
    let (mut links, mut by_link, mut foreign_links) = (0, false, Vec::new());
    while let Some(name) = rest.pop_front() {
        let mut entry = match open_handle(&folder, name.as_ref(), OFlags::NOFOLLOW) {
            Err(Errno::NOENT) if rest.is_empty() => {
                return Ok(End { folder, name, entry: None, by_link, foreign_links });
            }
            entry => entry.map_err(io::Error::from)?,
        };
        let about = entry.metadata()?;
        if about.is_symlink() {
            links += 1;
            ensure!(links <= MAX_LINKS, io::Error::from(Errno::LOOP));
            if !is_ours(about.uid()) {
                ensure!(!rest.is_empty(), planted_link(&name, about.uid()));
                foreign_links.push((name.clone(), about.uid()));
            }
            by_link |= rest.is_empty();
            if fstatfs(&folder)?.f_type != PROC_SUPER_MAGIC {
                let target = OsString::from_vec(readlinkat(&entry, "", [])?.into_bytes());
                rest = Path::new(&target).iter().map(Into::into).chain(rest).collect();
                continue;
            }
            // Only the kernel can follow a link such as /proc/self/fd/1.
            entry = open_handle(&folder, name.as_ref(), OFlags::empty())?;
        }
        if rest.is_empty() {
            return Ok(End { folder, name, entry: Some(entry), by_link, foreign_links });
        }
        folder = entry;
    }
    bail!("the path is empty")
}

/// Whether anyone but root and this process's user could change it.
fn others_can_write(entry: &Metadata) -> bool {
    !is_ours(entry.uid()) || entry.mode() & (libc::S_IWGRP | libc::S_IWOTH) != 0
}

fn is_ours(owner: u32) -> bool {
    owner == 0 || owner == nix::unistd::geteuid().as_raw()
}

fn refuse_planted(file: &Metadata, caller: Option<u32>) -> Result<()> {
    const HELP: &str = "help: remove it, or log to a folder that only root can write";
    ensure!(
        is_ours(file.uid()) || Some(file.uid()) == caller,
        "it belongs to user {}, who could have planted it\n{HELP}",
        file.uid()
    );
    ensure!(
        file.nlink() <= 1 || file.is_dir(),
        "it is a hard link, in a folder where another user could have planted it\n{HELP}"
    );
    Ok(())
}

fn planted_link(name: &OsStr, owner: u32) -> String {
    format!(
        "{} is a symbolic link that user {owner} made\nhelp: give the real path",
        name.display()
    )
}

fn open_handle(folder: impl AsFd, name: &Path, flags: OFlags) -> Result<File, Errno> {
    openat(folder, name, flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).map(File::from)
}

/// The file stays root's, so that no workload can rewrite it.
fn create(folder: &File, name: &Path) -> Result<File, Errno> {
    let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    openat(folder, name, flags, Mode::from_raw_mode(0o644)).map(File::from)
}
