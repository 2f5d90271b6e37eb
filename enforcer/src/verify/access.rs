//! Asks the kernel which daemons' sockets and which cgroups a process could write to.
//!
//! A thread takes the process's root directory and ids, and calls `access`. So modes, ACLs and
//! read-only mounts all count, and no daemon is ever contacted.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, io, thread};

use nix::sched::{CloneFlags, unshare};
use rustix::fs::{Access, AtFlags, CWD, Gid, Uid, accessat};
use rustix::thread::{self as this_thread, CapabilitySets};

use super::gap::GapKind;
use super::process::{Credentials, Process};
use linux::cgroup::Cgroup;
use linux::procfs;
use linux::sockets::Namespace;
use sandbox::{daemon_places, is_daemon_socket};

/// The workload may have mounted a file system that never answers.
const ACCESS_TIMEOUT: Duration = Duration::from_secs(5);
/// A container engine's directory also holds whole root file systems.
const DEPTH: usize = 2;
const ENTRIES: usize = 4096;

type Findings = Vec<(GapKind, String)>;

/// Caches the findings, since most of a workload's processes have the same credentials and mounts.
#[derive(Default)]
pub struct AccessChecks {
    unix_tables: HashMap<Option<Namespace>, Vec<u8>>,
    answers: HashMap<AccessQuery, Findings>,
}

#[derive(Clone, Eq, Hash, PartialEq)]
struct AccessQuery {
    credentials: Credentials,
    daemons: BTreeSet<PathBuf>,
    /// The id and our path of each cgroup above the anchor.
    above: Vec<(u64, PathBuf)>,
}

impl AccessChecks {
    pub fn of(&mut self, process: &Process, anchor: &Cgroup) -> io::Result<Findings> {
        let table = match self.unix_tables.entry(process.network) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(fs::read(process.path("net/unix"))?),
        };
        let credentials = process.credentials.clone();
        let daemons = daemon_places(credentials.uids[1], &process.environment()?, table);
        let query = AccessQuery { credentials, daemons, above: above(anchor) };
        if let Some(answer) = self.answers.get(&query) {
            return Ok(answer.clone());
        }
        let (sender, receiver) = mpsc::channel();
        let (process, asked) = (process.clone(), query.clone());
        // The thread gives up its privilege for good, so it serves one query.
        thread::Builder::new().spawn(move || sender.send(asked.answer(&process)))?;
        let answer = receiver.recv_timeout(ACCESS_TIMEOUT).unwrap_or_else(|_| {
            Ok(vec![(GapKind::Unchecked, "has a file system that does not answer".into())])
        })?;
        Ok(self.answers.entry(query).or_insert(answer).clone())
    }
}

fn above(anchor: &Cgroup) -> Vec<(u64, PathBuf)> {
    let cgroups =
        anchor.path.ancestors().skip(1).take_while(|path| path.join("cgroup.procs").exists());
    cgroups.filter_map(|path| Some((fs::metadata(path).ok()?.ino(), path.to_owned()))).collect()
}

impl AccessQuery {
    fn answer(mut self, process: &Process) -> io::Result<Findings> {
        let mounts = procfs::mounts(process.thread)?;
        unshare(CloneFlags::CLONE_FS)?;
        rustix::process::chroot(process.path("root"))?;
        rustix::process::chdir("/")?;

        let mut exits = BTreeSet::new();
        for mount in mounts {
            if mount.fs_type == "cgroup2" {
                exits.extend(self.exits_through(&mount.point));
            } else if is_daemon_socket(&mount.root) {
                self.daemons.insert(mount.point);
            }
        }
        // This runs before the ids change, since the process may search a directory that it cannot list.
        let mut sockets = BTreeSet::new();
        for place in self.daemons.iter().filter_map(|place| place.canonicalize().ok()) {
            collect_sockets(place, DEPTH, &mut sockets);
        }

        assume(&self.credentials)?;
        let open = |path: &PathBuf| accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS).is_ok();
        let daemon =
            |path: PathBuf| (GapKind::DaemonSocket, format!("can reach {}", path.display()));
        let exit =
            |path: PathBuf| (GapKind::WritableCgroup, format!("can write {}", path.display()));
        let exits = exits.into_iter().find(open).map(exit);
        Ok(sockets.into_iter().filter(open).map(daemon).chain(exits).collect())
    }

    /// A move needs write access to the `cgroup.procs` of a cgroup above both of its ends.
    fn exits_through(&self, mount: &Path) -> Vec<PathBuf> {
        let shown = fs::metadata(mount).map(|metadata| metadata.ino()).ok();
        let Some((_, top)) = self.above.iter().find(|(id, _)| Some(*id) == shown) else {
            return Vec::new();
        };
        let below = self.above.iter().filter_map(|(_, path)| path.strip_prefix(top).ok());
        below.map(|path| mount.join(path).join("cgroup.procs")).collect()
    }
}

fn collect_sockets(path: PathBuf, depth: usize, sockets: &mut BTreeSet<PathBuf>) {
    match fs::symlink_metadata(&path).map(|metadata| metadata.file_type()) {
        Ok(kind) if kind.is_socket() => drop(sockets.insert(path)),
        Ok(kind) if kind.is_dir() && depth > 0 => {
            for entry in fs::read_dir(path).into_iter().flatten().take(ENTRIES).flatten() {
                collect_sockets(entry.path(), depth - 1, sockets);
            }
        }
        _ => {}
    }
}

/// Gives this thread alone the credentials. libc's wrappers would change every thread.
fn assume(credentials: &Credentials) -> io::Result<()> {
    let (uid, gid) = (Uid::from_raw(credentials.uids[1]), Gid::from_raw(credentials.gid));
    let groups: Vec<_> = credentials.groups.iter().copied().map(Gid::from_raw).collect();
    let kept = this_thread::capabilities(None)?.permitted & credentials.capabilities;
    this_thread::set_keep_capabilities(true)?;
    this_thread::set_thread_groups(&groups)?;
    this_thread::set_thread_res_gid(gid, gid, gid)?;
    this_thread::set_thread_res_uid(uid, uid, uid)?;
    let inheritable = this_thread::CapabilitySet::empty();
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable };
    Ok(this_thread::set_capabilities(None, sets)?)
}
