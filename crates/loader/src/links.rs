//! The pinned links of one cgroup, in any layout.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use crate::lock::Lock;
use crate::object::Program;
use crate::{pins, sys};

pub struct Links(PathBuf);

/// A link that is still attached.
struct Live {
    fd: OwnedFd,
    program: u32,
}

impl Links {
    pub fn of(layout: &Path, cgroup: u64) -> Self {
        Self(layout.join("links").join(cgroup.to_string()))
    }

    /// The cgroups that have a directory of links in a layout.
    pub fn cgroups(layout: &Path) -> io::Result<BTreeSet<u64>> {
        let id = |path: PathBuf| path.file_name()?.to_str()?.parse().ok();
        Ok(pins::list(&layout.join("links"))?.into_iter().filter_map(id).collect())
    }

    /// The program that a hook runs, if its link is attached.
    pub fn program(&self, hook: &str) -> io::Result<Option<u32>> {
        Ok(live(&self.0.join(hook))?.map(|link| link.program))
    }

    pub fn any_attached(&self) -> io::Result<bool> {
        for pin in pins::list(&self.0)? {
            if live(&pin)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Makes the hook run this program, with no instant at which it runs none or two.
    pub fn ensure(
        &self,
        program: &Program,
        cgroup: BorrowedFd<'_>,
        _write_lock: &Lock,
    ) -> io::Result<()> {
        let pin = self.0.join(program.hook.name);
        match live(&pin)? {
            Some(link) if link.program == program.id => Ok(()),
            Some(link) => sys::update_link(link.fd.as_fd(), program.fd.as_fd()),
            None => {
                let link = sys::link(program.fd.as_fd(), cgroup, program.hook.attach_type)?;
                pins::make(&self.0)?;
                pins::remove(&pin)?;
                sys::pin(link.as_fd(), &pin)
            }
        }
    }

    /// Detaches now. Unpinning alone would leave the programs running for a while.
    pub fn remove(&self, _write_lock: &Lock) -> io::Result<()> {
        for pin in pins::list(&self.0)? {
            if let Some(link) = live(&pin)? {
                sys::detach_link(link.fd.as_fd())?;
            }
        }
        pins::remove(&self.0)
    }
}

fn live(pin: &Path) -> io::Result<Option<Live>> {
    let fd = match sys::get(pin) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        fd => fd?,
    };
    Ok(sys::linked_program(fd.as_fd())?.map(|program| Live { fd, program }))
}
