//! State.
pub const LAYOUT: u32 = 1;
