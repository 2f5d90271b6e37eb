//! The `bpf` system call, for what aya does not offer: batches, cgroup storage shared between
//! hooks, and links that are inspected, updated in place or detached at once.

#![expect(unsafe_code, reason = "the system call takes raw pointers")]

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytemuck::Pod;

#[derive(Clone, Copy)]
pub enum Command {
    MapCreate = 0,
    Lookup = 1,
    Update = 2,
    Delete = 3,
    NextKey = 4,
    Pin = 6,
    Get = 7,
    Attach = 8,
    TestRun = 10,
    Info = 15,
    Query = 16,
    UpdateBatch = 26,
    DeleteBatch = 27,
    LinkCreate = 28,
    LinkUpdate = 29,
    LinkDetach = 34,
}

/// Two 32-bit fields of `bpf_attr` that share a word.
pub fn pair(first: u32, second: u32) -> u64 {
    bytemuck::cast([first, second])
}

pub fn number(fd: BorrowedFd<'_>) -> u32 {
    fd.as_raw_fd().cast_unsigned()
}

/// # Safety
///
/// Each word that the command reads as a pointer is valid for what the kernel does through it.
pub unsafe fn bpf(command: Command, attributes: &mut [u64]) -> io::Result<i32> {
    let size = size_of_val(attributes);
    // SAFETY: the size is that of the attributes, and the caller vouches for their contents.
    match unsafe { libc::syscall(libc::SYS_bpf, command as i32, attributes.as_mut_ptr(), size) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

fn owned(fd: i32) -> OwnedFd {
    // SAFETY: the kernel has just returned this descriptor.
    unsafe { OwnedFd::from_raw_fd(fd) }
}

pub fn get(path: &Path) -> io::Result<OwnedFd> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the path outlives the call.
    unsafe { bpf(Command::Get, &mut [path.as_ptr() as u64]) }.map(owned)
}

pub fn pin(object: BorrowedFd<'_>, path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the path outlives the call.
    unsafe { bpf(Command::Pin, &mut [path.as_ptr() as u64, pair(number(object), 0)]) }.map(drop)
}

/// The first words of an object's `bpf_map_info`, `bpf_prog_info` or `bpf_link_info`.
pub fn info(object: BorrowedFd<'_>) -> io::Result<[u32; 6]> {
    let mut info = [0_u32; 6];
    let size = size_of_val(&info) as u32;
    // SAFETY: the size is that of the buffer, and no map, program or cgroup link has a pointer there.
    unsafe { bpf(Command::Info, &mut [pair(number(object), size), info.as_mut_ptr() as u64]) }?;
    Ok(info)
}

pub fn create_hash_map<K: Pod, V: Pod>(entries: u32) -> io::Result<OwnedFd> {
    const HASH: u32 = 1;
    const NO_PREALLOC: u32 = 1;
    let (key, value) = (size_of::<K>() as u32, size_of::<V>() as u32);
    let mut attributes = [pair(HASH, key), pair(value, entries), pair(NO_PREALLOC, 0)];
    // SAFETY: there are no pointers.
    unsafe { bpf(Command::MapCreate, &mut attributes) }.map(owned)
}

pub fn link(program: BorrowedFd<'_>, cgroup: BorrowedFd<'_>, hook: u32) -> io::Result<OwnedFd> {
    let mut attributes = [pair(number(program), number(cgroup)), pair(hook, 0)];
    // SAFETY: there are no pointers.
    unsafe { bpf(Command::LinkCreate, &mut attributes) }.map(owned)
}

/// Swaps a link's program at one instant.
pub fn update_link(link: BorrowedFd<'_>, program: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: there are no pointers.
    unsafe { bpf(Command::LinkUpdate, &mut [pair(number(link), number(program))]) }.map(drop)
}

pub fn detach_link(link: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: there are no pointers.
    unsafe { bpf(Command::LinkDetach, &mut [pair(number(link), 0)]) }.map(drop)
}

/// Attaches with no link and no pin. The program stays until the kernel frees the cgroup.
pub fn attach_for_life(
    program: BorrowedFd<'_>,
    cgroup: BorrowedFd<'_>,
    hook: u32,
) -> io::Result<()> {
    const ALLOW_MULTI: u32 = 2;
    let mut attributes = [pair(number(cgroup), number(program)), pair(hook, ALLOW_MULTI)];
    // SAFETY: there are no pointers.
    unsafe { bpf(Command::Attach, &mut attributes) }.map(drop)
}

/// The ids of all programs that run at a cgroup's hook, its ancestors' included.
pub fn effective_programs(cgroup: BorrowedFd<'_>, hook: u32) -> io::Result<Vec<u32>> {
    const EFFECTIVE: u32 = 1;
    let mut ids = [0_u32; 256];
    let (buffer, room) = (ids.as_mut_ptr() as u64, pair(ids.len() as u32, 0));
    // Newer kernels write to the later words, whatever size they are given.
    let mut attributes = [pair(number(cgroup), hook), pair(EFFECTIVE, 0), buffer, room, 0, 0, 0, 0];
    // SAFETY: the count is that of the buffer, and the other pointers are null.
    unsafe { bpf(Command::Query, &mut attributes) }?;
    Ok(ids.into_iter().take_while(|&id| id != 0).collect())
}

/// Runs a packet program once, on a blank packet that goes nowhere.
pub fn test_run(program: BorrowedFd<'_>) -> io::Result<()> {
    let packet = [0_u8; 64];
    let mut attributes = [0; 10];
    attributes[..3].copy_from_slice(&[
        pair(number(program), 0),
        pair(packet.len() as u32, 0),
        packet.as_ptr() as u64,
    ]);
    // SAFETY: the size is that of the packet, and the other pointers are null.
    unsafe { bpf(Command::TestRun, &mut attributes) }.map(drop)
}

/// Returns once every program that was running at the call has finished.
pub fn wait_for_running_programs() {
    // This is an RCU grace period. Kernels with `nohz_full` refuse it.
    // SAFETY: there are no pointers.
    if unsafe { libc::syscall(libc::SYS_membarrier, libc::MEMBARRIER_CMD_GLOBAL, 0, 0) } != 0 {
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
}
