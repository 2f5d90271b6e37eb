//! The tests that need root: the real binary on the running kernel, each test in a lab of its own.
//!
//! There is a module for each behaviour. One named `needs_*` fails on a kernel without that
//! feature, and `cargo xtask test` leaves it out there and says so.

mod lab;
