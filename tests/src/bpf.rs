//! The `bpf` system call, so that the lab sees the kernel through none of the product's code.

#![expect(unsafe_code, reason = "the `bpf` system call has no wrapper in libc")]

use std::ffi::CString;
use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::num::NonZeroUsize;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use nix::unistd::{SysconfVar, sysconf};

use crate::Errno;

const MAP_CREATE: i32 = 0;
const MAP_UPDATE_ELEM: i32 = 2;
const MAP_DELETE_ELEM: i32 = 3;
const MAP_GET_NEXT_KEY: i32 = 4;
const OBJ_GET: i32 = 7;
const OBJ_GET_INFO_BY_FD: i32 = 15;
const PROG_QUERY: i32 = 16;
const ENABLE_STATS: i32 = 32;
const LINK_DETACH: i32 = 34;

/// # Safety
///
/// Every pointer in `attributes` is valid for what the command does through it.
unsafe fn call<T>(command: i32, attributes: &mut T) -> Result<i64, Errno> {
    let attributes = std::ptr::from_mut(attributes);
    // SAFETY: the size is that of the attributes, and the caller vouches for the rest.
    Errno::result(unsafe { libc::syscall(libc::SYS_bpf, command, attributes, size_of::<T>()) })
}

/// # Safety
///
/// As for [`call`], and the command returns a new descriptor.
pub unsafe fn open<T>(command: i32, attributes: &mut T) -> Result<OwnedFd, Errno> {
    // SAFETY: the caller vouches for both.
    unsafe { call(command, attributes).map(|fd| OwnedFd::from_raw_fd(fd as i32)) }
}

pub fn pinned(pin: &Path) -> OwnedFd {
    let path = CString::new(pin.as_os_str().as_bytes()).expect("a path");
    // SAFETY: the path outlives the call.
    unsafe { open(OBJ_GET, &mut [path.as_ptr() as u64]) }
        .unwrap_or_else(|error| panic!("open the pin {}: {error}", pin.display()))
}

/// Two 32-bit fields that share a word, on a little-endian machine.
fn word(fd: &impl AsRawFd, second: u32) -> u64 {
    fd.as_raw_fd() as u64 | u64::from(second) << 32
}

/// A number that the kernel shows about a map, a program or a link.
pub fn detail(object: &OwnedFd, name: &str) -> Option<u64> {
    let details = fs::read_to_string(format!("/proc/self/fdinfo/{}", object.as_raw_fd())).ok()?;
    details.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.trim().parse().ok())
}

/// Makes the kernel time every program, until this is dropped.
pub struct RunTimes(#[expect(dead_code, reason = "the open descriptor is the switch")] OwnedFd);

impl RunTimes {
    pub fn start() -> Self {
        // SAFETY: there is no pointer.
        Self(unsafe { open(ENABLE_STATS, &mut [0_u32]) }.expect("turn the statistics on"))
    }

    /// A program's nanoseconds and runs so far.
    pub fn of(&self, program: &OwnedFd) -> (u64, u64) {
        detail(program, "run_time_ns").zip(detail(program, "run_cnt")).expect("a program")
    }
}

/// A trie of these networks, each with its prefix length.
pub fn trie_of(networks: &[(Ipv4Addr, u32)]) -> OwnedFd {
    let (trie, no_prealloc) = (11, 1);
    let mut shape = [trie, 8, 8, networks.len() as u32, no_prealloc];
    // SAFETY: there is no pointer.
    let map = unsafe { open(MAP_CREATE, &mut shape) }.expect("make a trie");
    for (network, length) in networks {
        let key = [*length, u32::from_ne_bytes(network.octets())];
        let key = key.as_ptr() as u64;
        // SAFETY: the key has the size of the map's keys, and serves as its value too.
        unsafe { call(MAP_UPDATE_ELEM, &mut [word(&map, 0), key, key]) }.expect("fill a trie");
    }
    map
}

/// Detaches a link and leaves its pin, as `bpftool link detach` does.
pub fn detach_link(pin: &Path) {
    let link = pinned(pin);
    // SAFETY: there is no pointer.
    unsafe { call(LINK_DETACH, &mut [word(&link, 0)]) }.expect("detach a link");
}

/// How many keys a pinned map has, or `None` for a kind that cannot be walked.
pub fn count_keys(pin: &Path) -> Option<usize> {
    keys(pin).map(|keys| keys.len())
}

/// The keys of a pinned map, or `None` for a kind that cannot be walked.
pub fn keys(pin: &Path) -> Option<Vec<Vec<u8>>> {
    let map = pinned(pin);
    let mut keys = Vec::<Vec<u8>>::new();
    let (key_size, _) = sizes(&map);
    loop {
        let mut key = vec![0_u8; key_size];
        let previous = keys.last().map_or(0, |last| last.as_ptr() as u64);
        let mut question = [word(&map, 0), previous, key.as_mut_ptr() as u64];
        // SAFETY: both buffers have the size of the map's key.
        match unsafe { call(MAP_GET_NEXT_KEY, &mut question) } {
            Ok(_) => keys.push(key),
            Err(Errno::ENOENT) => return Some(keys),
            Err(_) => return None,
        }
    }
}

/// Writes one entry of a pinned map. The value is padded with zeros.
pub fn insert(pin: &Path, key: &[u8], value: &[u8]) {
    let (map, mut value) = (pinned(pin), value.to_vec());
    let (key_size, value_size) = sizes(&map);
    assert!(key.len() == key_size && value.len() <= value_size, "the entry does not fit");
    value.resize(value_size, 0);
    let mut update = [word(&map, 0), key.as_ptr() as u64, value.as_ptr() as u64];
    // SAFETY: the buffers have the sizes of the map's key and value.
    unsafe { call(MAP_UPDATE_ELEM, &mut update) }.expect("write to a map");
}

/// The bytes in a map's key, and in its value.
fn sizes(map: &OwnedFd) -> (usize, usize) {
    let mut info = [0_u32; 4];
    let mut question = [word(map, size_of_val(&info) as u32), info.as_mut_ptr() as u64];
    // SAFETY: the size is that of `info`.
    unsafe { call(OBJ_GET_INFO_BY_FD, &mut question) }.expect("describe a map");
    (info[2] as usize, info[3] as usize)
}

/// Adds zeros under made-up keys to a pinned hash map, until it has no room.
pub fn fill(pin: &Path) {
    let map = pinned(pin);
    // Each is longer than that of any map.
    let (mut key, value) = ([u32::MAX; 16], [0_u8; 1024]);
    for number in 0..1 << 20 {
        key[0] = number;
        let mut update = [word(&map, 0), key.as_ptr() as u64, value.as_ptr() as u64];
        // SAFETY: the kernel reads no more than the two buffers hold.
        match unsafe { call(MAP_UPDATE_ELEM, &mut update) } {
            Err(Errno::E2BIG) => return,
            result => _ = result.expect("add to a map"),
        }
    }
    panic!("{} has no limit", pin.display());
}

/// Deletes every entry of a pinned map.
pub fn clear(pin: &Path) {
    let map = pinned(pin);
    // It is longer than the key of any map.
    let mut key = [0_u8; 64];
    let key = key.as_mut_ptr() as u64;
    // SAFETY: the kernel writes one key into the buffer.
    while unsafe { call(MAP_GET_NEXT_KEY, &mut [word(&map, 0), 0, key]) }.is_ok() {
        // SAFETY: the kernel reads that key.
        unsafe { call(MAP_DELETE_ELEM, &mut [word(&map, 0), key]) }.expect("delete from a map");
    }
}

/// How many programs of one attach type a cgroup itself has.
pub fn count_programs(cgroup: &File, hook: u32) -> usize {
    // The kernel writes its answers into the attributes, newer kernels further along.
    let mut query = [0; 8];
    query[0] = word(cgroup, hook);
    // SAFETY: every pointer is null.
    unsafe { call(PROG_QUERY, &mut query) }.expect("query a cgroup");
    query[3] as u32 as usize
}

/// Moves a ring buffer's reader up to its writer. Their positions open its first two pages.
pub fn empty_ring(pin: &Path) {
    let ring = pinned(pin);
    let page = sysconf(SysconfVar::PAGE_SIZE).ok().flatten().expect("a page size");
    let length = NonZeroUsize::new(page as usize).expect("a page size");
    let map = |access, offset| {
        // SAFETY: the kernel picks the address, so no mapping is replaced.
        unsafe { mmap(None, length, access, MapFlags::MAP_SHARED, &ring, offset) }
            .expect("map a ring")
    };
    let (read, written) = (map(ProtFlags::PROT_WRITE, 0), map(ProtFlags::PROT_READ, page));
    // SAFETY: both pages are mapped until the end of the block, and are not used after it.
    unsafe {
        read.cast::<u64>().write_volatile(written.cast::<u64>().read_volatile());
        munmap(read, length.get()).and(munmap(written, length.get())).expect("unmap a ring");
    }
}
