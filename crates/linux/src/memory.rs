//! Gives freed memory back to the system, which glibc does not do by itself after a large parse.

#![cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "no crate wraps malloc_trim"))]

pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only releases memory that is already free.
    unsafe {
        libc::malloc_trim(0);
    }
}
