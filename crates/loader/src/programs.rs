//! The pinned programs of this build.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;

use crate::object::{DIGEST, HOOKS, Hook, Program};
use crate::state_dir::StateDir;
use crate::{pins, sys};

/// The directory of their pins.
pub fn path(dir: &StateDir) -> PathBuf {
    dir.layout().join("programs").join(&*DIGEST)
}

/// A directory that exists for as long as any of the pinned programs may be a basic one.
pub fn basic_mark(dir: &StateDir) -> PathBuf {
    path(dir).join("basic")
}

pub fn unpin(dir: &StateDir) -> io::Result<()> {
    HOOKS.iter().try_for_each(|hook| pins::remove(&path(dir).join(hook.name)))?;
    pins::remove(&basic_mark(dir))
}

/// The programs in the order of [`HOOKS`], or `None` unless all of them are pinned.
pub fn open(dir: &StateDir) -> io::Result<Option<Vec<Program>>> {
    let path = path(dir);
    let open = |hook: Hook| {
        let fd = sys::get(&path.join(hook.name))?;
        Ok(Program { hook, id: sys::program_id(fd.as_fd())?, fd })
    };
    match HOOKS.into_iter().map(open).collect::<io::Result<_>>() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        programs => programs.map(Some),
    }
}
