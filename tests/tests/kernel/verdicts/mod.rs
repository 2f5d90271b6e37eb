//! What a profile allows and denies, and that the kernel agrees with the reference evaluator.

mod agreement;
mod fast_paths;
mod host_addresses;
mod real_clients;
mod rules;
