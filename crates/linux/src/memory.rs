//! Gives memory back to the system, and keeps it from other processes.

#![expect(unsafe_code, reason = "no crate wraps malloc_trim, or knows where the program's code is")]

use std::thread;
use std::time::Duration;

/// Returns the heap's free pages, which glibc does not do by itself after a large parse.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only releases memory that is already free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Starts a thread that, once the start is over, unmaps the program's code. Much of that is never needed again.
/// The pages stay in the page cache until the kernel wants the room, and each comes back when it is next used.
pub fn release_start_up_code() {
    const START: Duration = Duration::from_secs(3);
    // Without the thread, the pages only stay.
    let _ = thread::Builder::new().name("release".into()).spawn(|| {
        thread::sleep(START);
        unmap_code();
    });
}

fn unmap_code() {
    unsafe extern "C" {
        static __executable_start: u8;
        static etext: u8;
    }
    let (start, end) = (&raw const __executable_start, &raw const etext);
    // SAFETY: the linker puts nothing writable on the pages between the two, so each reads back as it was.
    unsafe {
        libc::madvise(start.cast_mut().cast(), end.addr() - start.addr(), libc::MADV_DONTNEED)
    };
}

/// Keeps this process's memory out of core dumps, and from the other processes of its user. A change of
/// user or group undoes it.
pub fn keep_private() -> std::io::Result<()> {
    Ok(rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?)
}
