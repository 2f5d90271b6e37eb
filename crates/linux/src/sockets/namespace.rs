//! Tells network namespaces apart, which needs no privilege, and enters them, which does.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::Diag;
use crate::cgroup::{Cgroup, is_gone};

#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Namespace(u64);

impl Namespace {
    pub fn own() -> io::Result<Self> {
        Self::at("thread-self")
    }

    /// `None` if the thread has ended, or `/proc` hides it.
    pub fn of(thread: u32) -> Option<Self> {
        Self::at(&thread.to_string()).ok()
    }

    /// Following `ns/net` takes the right to trace the thread. But each namespace has files of its
    /// own under `net`, with inode numbers of their own, and anyone may look at those.
    fn at(thread: &str) -> io::Result<Self> {
        Ok(Self(fs::metadata(format!("/proc/{thread}/net/tcp"))?.ino()))
    }

    /// Opens sock_diag there, by way of one of its threads. `None` if they have all left it.
    pub fn diag(self, threads: &[u32]) -> io::Result<Option<Diag>> {
        if self == Self::own()? {
            return Diag::open().map(Some);
        }
        for &thread in threads {
            let handle = File::open(format!("/proc/{thread}/ns/net"));
            if Self::of(thread) == Some(self) {
                return open_in(&handle?).map(Some);
            }
        }
        Ok(None)
    }
}

/// A socket stays in the namespace that made it, so only a short-lived thread has to go there.
fn open_in(namespace: &File) -> io::Result<Diag> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
            Diag::open()
        })?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// The threads of this cgroup alone, each of which may have a namespace of its own.
/// One outside our PID namespace shows as zero.
pub fn threads(cgroup: &Cgroup) -> io::Result<Vec<u32>> {
    match fs::read_to_string(cgroup.path.join("cgroup.threads")) {
        Err(error) if is_gone(&error) => Ok(Vec::new()),
        list => Ok(list?.lines().filter_map(|line| line.parse().ok()).collect()),
    }
}

/// The number by which eBPF programs know a socket's network namespace.
#[expect(unsafe_code, reason = "no crate in use wraps SO_NETNS_COOKIE")]
pub fn namespace_cookie(socket: std::os::fd::BorrowedFd<'_>) -> io::Result<u64> {
    use std::os::fd::AsRawFd;
    const SO_NETNS_COOKIE: i32 = 71;
    let (mut cookie, mut size) = (0_u64, 8);
    let (fd, place) = (socket.as_raw_fd(), (&raw mut cookie).cast());
    // SAFETY: the size is that of the value.
    match unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, SO_NETNS_COOKIE, place, &mut size) } {
        0 => Ok(cookie),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Whether a thread's user namespace owns its network namespace, and that has a route out. Its
/// capabilities then let it rewrite packets after the hooks, or send past them.
#[expect(unsafe_code, reason = "no crate in use wraps NS_GET_USERNS")]
pub fn owns_routed_namespace(thread: u32) -> io::Result<bool> {
    use std::os::fd::{AsRawFd, FromRawFd};
    let path = |name: &str| format!("/proc/{thread}/{name}");
    let network = File::open(path("ns/net"))?;
    // SAFETY: the request takes no argument, and gives a new descriptor.
    let owner = match unsafe { libc::ioctl(network.as_raw_fd(), libc::NS_GET_USERNS) } {
        -1 => return Err(io::Error::last_os_error()),
        // SAFETY: nothing else owns that descriptor.
        descriptor => unsafe { File::from_raw_fd(descriptor) },
    };
    let routes = |file| fs::read_to_string(path(file)).unwrap_or_default();
    let is_routed = routes("net/route").lines().skip(1).any(|line| !line.starts_with("lo\t"))
        || routes("net/ipv6_route").lines().any(|line| !line.ends_with(" lo"));
    Ok(is_routed && owner.metadata()?.ino() == fs::metadata(path("ns/user"))?.ino())
}
