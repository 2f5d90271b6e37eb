//! The tests that need root: the real binary on the running kernel, each test in a lab of its own.
//!
//! Each folder holds one subject, and `support` holds the fixtures that they share. A module named
//! `needs_*` fails on a kernel without that feature, so `cargo xtask test` skips it there and says so.
#![cfg(test)]

mod audit;
mod cgroups;
mod daemon;
mod dns;
mod lab;
mod limits;
mod model;
mod names;
mod pins;
mod privilege;
mod revocation;
mod run;
mod sockets;
mod support;
mod verdicts;
mod verify;
mod vouching;
