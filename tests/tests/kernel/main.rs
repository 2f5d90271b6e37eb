//! The tests that need root: the real binary on the running kernel, each test in a lab of its own.
//!
//! There is a module for each behaviour. One named `needs_*` fails on a kernel without that
//! feature, and `cargo xtask test` leaves it out there and says so.
#![cfg(test)]

mod accounting;
mod address_forms;
mod agreement;
mod changed_layout;
mod churn;
mod descendants;
mod detach;
mod dns_names;
mod dns_proxy;
mod dns_rebinding;
mod dns_scene;
mod dns_transport;
mod dns_trust;
mod fleet;
mod gate;
mod host_addresses;
mod inbound;
mod l1_restarts;
mod l2_faults;
mod l3_reloads;
mod l5_l6_new_cgroups;
mod l7_repairs;
mod l8_privileges;
mod l9_neighbours;
mod lab;
mod limit;
mod log_file;
mod needs_mptcp;
mod needs_sctp;
mod needs_udplite;
mod own_loopback;
mod prometheus;
mod quarantine;
mod real_clients;
mod recording;
mod revocation;
mod revocation_daemon;
mod rewrites;
mod rules;
mod run_cgroup;
mod run_daemons;
mod run_files;
mod run_identity;
mod run_output;
mod run_sockets;
mod run_status;
mod run_sudo;
mod run_support;
mod scene;
mod sinks;
mod sinks_journald;
mod sinks_otlp;
mod socket_types;
mod source_routes;
mod status;
mod suggest;
mod tcp;
mod traffic;
mod udp;
mod verify;
mod verify_gaps;
