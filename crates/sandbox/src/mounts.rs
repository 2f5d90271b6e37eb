//! Gives the command its own mount namespace, with cgroups read-only and daemons' sockets hidden.
//!
//! The namespace is private before anything in it changes, and a remount changes one mount, never
//! the superblock that it shares with the host. Nothing propagates in either direction, so a
//! cgroup filesystem that the host mounts later does not arrive writable.

use std::ffi::OsString;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, anyhow};
use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::statfs::{CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC, FsType, statfs};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, fsconfig_create,
    fsconfig_set_string, fsmount, fsopen, move_mount, open_tree,
};

use super::daemons::Hidden;
use super::mirror::{self, Keep};

pub(super) fn isolate(hidden: &Hidden) -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)
        .and_then(|()| change(Path::new("/"), MsFlags::MS_REC | MsFlags::MS_PRIVATE))
        .map_err(|errno| {
            anyhow!(
                "cannot make a private mount namespace: {errno}\n\
                 help: `run` needs CAP_SYS_ADMIN, and a root directory that is a mount point"
            )
        })?;

    // First, so that the mirrors copy mounts that are read-only already.
    let table = fs::read("/proc/self/mountinfo").context("cannot read the mount table")?;
    for point in cgroup_mount_points(&table) {
        make_read_only(&point)
            .with_context(|| format!("cannot make {} read-only", point.display()))?;
    }

    let failure = |path: &Path| format!("cannot hide daemons' sockets at {}", path.display());
    for root in &hidden.runtime_roots {
        mirror::replace(root, Keep::AllButSockets, hidden).with_context(|| failure(root))?;
    }
    for path in &hidden.directories {
        mirror::replace(path, Keep::OnlyAllowed, hidden).with_context(|| failure(path))?;
    }
    for socket in &hidden.sockets {
        mirror::cover_socket(socket).with_context(|| failure(socket))?;
    }
    Ok(())
}

/// A new file system, attached nowhere yet.
pub(super) fn new_mount(kind: &str, options: &[(&str, &str)]) -> io::Result<OwnedFd> {
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    options.iter().try_for_each(|&(key, value)| fsconfig_set_string(&context, key, value))?;
    fsconfig_create(&context)?;
    let mut attributes = MountAttrFlags::MOUNT_ATTR_NOSUID;
    attributes.set(MountAttrFlags::MOUNT_ATTR_NODEV, kind != "devpts");
    Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?)
}

pub(super) fn attach(mount: &OwnedFd, over: &impl AsFd) -> io::Result<()> {
    let by_descriptor =
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(move_mount(mount, "", over, "", by_descriptor)?)
}

/// A handle, by a path that passes no link.
pub(super) fn open_real(real: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    Ok(openat2(CWD, real, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

/// With every mount below it, and attached nowhere yet.
pub(super) fn copy(place: &OwnedFd) -> io::Result<OwnedFd> {
    let whole = OpenTreeFlags::AT_EMPTY_PATH | OpenTreeFlags::AT_RECURSIVE;
    Ok(open_tree(
        place,
        "",
        whole | OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC,
    )?)
}

/// With every mount below it.
#[expect(unsafe_code, reason = "neither nix nor rustix has mount_setattr")]
pub(super) fn read_only(tree: OwnedFd) -> io::Result<OwnedFd> {
    let change = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    let (fd, flags) = (tree.as_raw_fd(), libc::AT_EMPTY_PATH | libc::AT_RECURSIVE);
    // SAFETY: the path and `change` outlive the call, which only reads them, and the size is theirs.
    Errno::result(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            fd,
            c"".as_ptr(),
            flags,
            &change,
            size_of_val(&change),
        )
    })?;
    Ok(tree)
}

pub(super) fn is_cgroup(filesystem: FsType) -> bool {
    [CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC].contains(&filesystem)
}

fn make_read_only(point: &Path) -> nix::Result<()> {
    match statfs(point) {
        Ok(found) if is_cgroup(found.filesystem_type()) => {
            // A remount clears the flags that it does not repeat.
            let usual = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
            change(point, MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY | usual)
        }
        // Buried under another mount, which the command cannot remove.
        Ok(_) | Err(Errno::ENOENT | Errno::ENOTDIR) => Ok(()),
        Err(errno) => Err(errno),
    }
}

fn change(point: &Path, flags: MsFlags) -> nix::Result<()> {
    mount(None::<&str>, point, None::<&str>, flags, None::<&str>)
}

fn cgroup_mount_points(table: &[u8]) -> impl Iterator<Item = PathBuf> {
    table.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut fields = line.split(|&byte| byte == b' ');
        let point = fields.nth(4)?;
        let filesystem = fields.skip_while(|field| field != b"-").nth(1)?;
        matches!(filesystem, b"cgroup" | b"cgroup2").then(|| unescape(point))
    })
}

/// The kernel writes white space and backslashes as a backslash and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at(piece.len().min(3));
        path.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cgroup_mounts_of_both_versions_are_found_under_any_name() {
        let table = b"1 0 0:1 / /sys/fs/cgroup rw - tmpfs cgroup rw\n\
            2 1 0:2 / /sys/fs/cgroup/cpu rw shared:1 master:2 - cgroup none rw,cpu\n\
            3 0 0:3 /a /mnt/my\\040tree\\134 rw - cgroup2 none rw\n";
        let points: Vec<_> = cgroup_mount_points(table).collect();
        assert_eq!(points, ["/sys/fs/cgroup/cpu", "/mnt/my tree\\"].map(Path::new));
    }
}
