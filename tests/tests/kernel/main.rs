//! The tests that need root: the real binary on the running kernel, each test in a lab of its own.
//!
//! There is a module for each behaviour. One named `needs_*` fails on a kernel without that
//! feature, and `cargo xtask test` leaves it out there and says so.

mod address_forms;
mod agreement;
mod descendants;
mod inbound;
mod lab;
mod needs_mptcp;
mod needs_sctp;
mod needs_udplite;
mod own_loopback;
mod real_clients;
mod recording;
mod rewrites;
mod rules;
mod run_cgroup;
mod run_daemons;
mod run_identity;
mod run_output;
mod run_sockets;
mod run_status;
mod run_sudo;
mod run_support;
mod scene;
mod socket_types;
mod source_routes;
mod tcp;
mod udp;
