//! The privilege that each process needs and keeps, and what root refuses to trust.

mod capabilities;
mod control_socket;
mod kernel_probes;
mod kubernetes_client;
mod planted_files;
mod workers;
