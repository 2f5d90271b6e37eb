//! What is common to global functions, which the verifier checks once and on their own.
//!
//! The verifier walks any other function again for each way of reaching it, which on Linux 6.1 runs past its
//! limit of a million steps. An exported function takes only numbers, the context, and pointers
//! that may be null, and returns a number; its name ends in `_raw`, and a typed wrapper is beside it.
//!
//! Linux 5.15 refuses a pointer to a value that has padding, since no instruction wrote those bytes.
//! So each pointer is made by [`unpadded`], which takes no such type.

use bytemuck::Pod;

#[inline(always)]
pub fn unpadded<T: Pod>(value: &T) -> *const T {
    value
}

/// A program's result. The verifier knows nothing of what a global function returns, and demands 0 or
/// 1 here, so the compiler must keep a last mask.
#[inline(always)]
pub fn result(passes: bool) -> i32 {
    core::hint::black_box(i32::from(passes)) & 1
}
