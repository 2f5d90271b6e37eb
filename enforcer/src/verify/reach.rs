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
use procfs_core::FromBufRead;
use procfs_core::process::MountInfos;
use rustix::fs::{Access, AtFlags, CWD, Gid, Uid, accessat};
use rustix::thread::{self as this_thread, CapabilitySets};

use super::gap::Kind;
use super::process::{Process, Rights};
use linux::cgroup::Cgroup;
use linux::sockets::Namespace;
use sandbox::{daemon_places, is_daemon_socket};

/// The workload may have mounted a file system that never answers.
const PATIENCE: Duration = Duration::from_secs(5);
/// A container engine's directory also holds whole root file systems.
const DEPTH: usize = 2;
const ENTRIES: usize = 4096;

type Findings = Vec<(Kind, String)>;

/// Keeps the answers, since most of a workload's processes ask the same.
#[derive(Default)]
pub struct Reach {
    unix_tables: HashMap<Option<Namespace>, Vec<u8>>,
    answers: HashMap<Question, Findings>,
}

#[derive(Clone, Eq, Hash, PartialEq)]
struct Question {
    rights: Rights,
    daemons: BTreeSet<PathBuf>,
    /// The id and our path of each cgroup above the anchor.
    above: Vec<(u64, PathBuf)>,
}

impl Reach {
    pub fn of(&mut self, process: &Process, anchor: &Cgroup) -> io::Result<Findings> {
        let table = match self.unix_tables.entry(process.network) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(fs::read(process.path("net/unix"))?),
        };
        let rights = process.rights.clone();
        let daemons = daemon_places(rights.uids[1], &process.environment()?, table);
        let question = Question { rights, daemons, above: above(anchor) };
        if let Some(answer) = self.answers.get(&question) {
            return Ok(answer.clone());
        }
        let (sender, receiver) = mpsc::channel();
        let (process, asked) = (process.clone(), question.clone());
        // The thread gives up its privilege for good, so it serves one question.
        thread::Builder::new().spawn(move || sender.send(asked.answer(&process)))?;
        let answer = receiver.recv_timeout(PATIENCE).unwrap_or_else(|_| {
            Ok(vec![(Kind::Unchecked, "has a file system that does not answer".into())])
        })?;
        Ok(self.answers.entry(question).or_insert(answer).clone())
    }
}

fn above(anchor: &Cgroup) -> Vec<(u64, PathBuf)> {
    let cgroups = anchor.path.ancestors().skip(1).take_while(|it| it.join("cgroup.procs").exists());
    cgroups.filter_map(|path| Some((fs::metadata(path).ok()?.ino(), path.to_owned()))).collect()
}

impl Question {
    fn answer(mut self, process: &Process) -> io::Result<Findings> {
        let table = fs::read(process.path("mountinfo"))?;
        let mounts = MountInfos::from_buf_read(String::from_utf8_lossy(&table).as_bytes());
        let mounts = mounts.map_err(io::Error::other)?;
        unshare(CloneFlags::CLONE_FS)?;
        rustix::process::chroot(process.path("root"))?;
        rustix::process::chdir("/")?;

        let mut exits = BTreeSet::new();
        for mount in mounts {
            let point = PathBuf::from(mount.mount_point.to_string_lossy().replace(r"\040", " "));
            if mount.fs_type == "cgroup2" {
                exits.extend(self.exits_through(&point));
            } else if is_daemon_socket(Path::new(&mount.root)) {
                self.daemons.insert(point);
            }
        }
        // While we can still list a directory that the process may only pass through.
        let mut sockets = BTreeSet::new();
        for place in self.daemons.iter().filter_map(|place| place.canonicalize().ok()) {
            collect_sockets(place, DEPTH, &mut sockets);
        }

        assume(&self.rights)?;
        let open = |path: &PathBuf| accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS).is_ok();
        let daemon = |path: PathBuf| (Kind::DaemonSocket, format!("can reach {}", path.display()));
        let exit = |path: PathBuf| (Kind::WritableCgroup, format!("can write {}", path.display()));
        let exits = exits.into_iter().find(open).map(exit);
        Ok(sockets.into_iter().filter(open).map(daemon).chain(exits).collect())
    }

    /// A move needs write access to the `cgroup.procs` of a cgroup above both of its ends.
    fn exits_through(&self, mount: &Path) -> Vec<PathBuf> {
        let shown = fs::metadata(mount).map(|it| it.ino()).ok();
        let Some((_, top)) = self.above.iter().find(|(id, _)| Some(*id) == shown) else {
            return Vec::new();
        };
        let below = self.above.iter().filter_map(|(_, path)| path.strip_prefix(top).ok());
        below.map(|path| mount.join(path).join("cgroup.procs")).collect()
    }
}

fn collect_sockets(path: PathBuf, depth: usize, sockets: &mut BTreeSet<PathBuf>) {
    match fs::symlink_metadata(&path).map(|it| it.file_type()) {
        Ok(kind) if kind.is_socket() => drop(sockets.insert(path)),
        Ok(kind) if kind.is_dir() && depth > 0 => {
            for entry in fs::read_dir(path).into_iter().flatten().take(ENTRIES).flatten() {
                collect_sockets(entry.path(), depth - 1, sockets);
            }
        }
        _ => {}
    }
}

/// These are the raw calls. libc's would change every thread.
fn assume(rights: &Rights) -> io::Result<()> {
    let (uid, gid) = (Uid::from_raw(rights.uids[1]), Gid::from_raw(rights.gid));
    let groups: Vec<_> = rights.groups.iter().copied().map(Gid::from_raw).collect();
    let kept = this_thread::capabilities(None)?.permitted & rights.capabilities;
    this_thread::set_keep_capabilities(true)?;
    this_thread::set_thread_groups(&groups)?;
    this_thread::set_thread_res_gid(gid, gid, gid)?;
    this_thread::set_thread_res_uid(uid, uid, uid)?;
    let inheritable = this_thread::CapabilitySet::empty();
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable };
    Ok(this_thread::set_capabilities(None, sets)?)
}
