//! What a profile allows and denies, and that the kernel agrees with the reference evaluator.

mod agreement;
mod fast_paths;
mod host_addresses;
mod missing_table;
mod real_clients;
mod rules;
