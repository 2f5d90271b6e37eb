//! The application layer: DNS, tunnels, an HTTP proxy, a fetch service, named tools and a redactor.
//!
//! Nothing that enforces depends on this crate. It parses hostile bytes, so it is meant to run
//! unprivileged and confined by the kernel.

#![forbid(unsafe_code)]

mod accept;
mod answers;
mod backlog;
mod body;
mod calls;
mod client;
mod config;
mod conversation;
mod credential;
mod decide;
mod descriptors;
mod dial;
mod exchange;
mod fetch;
mod files;
mod findings;
mod forward;
mod headers;
mod identity;
mod inspection;
mod lease;
mod message;
mod opening;
mod outbound;
mod outbound_request;
mod paced;
mod patient;
mod pool;
mod profile;
mod profile_broker;
mod questions;
mod quota;
mod record;
mod refusal;
mod resolver;
mod runtime;
mod secrets;
mod server;
mod site_socket;
mod socket;
mod splice;
mod standalone;
mod strip;
mod task;
mod tenant;
mod tenants;
mod tools;
mod traffic;
mod tunnel;
mod unread_body;
mod upload;
mod waiting;

pub use config::{Config, MAX_CONFIG_BYTES};
pub use profile::{Kernel, Order, State};
pub use profile_broker::{DELIVERY_TIMEOUT, FINISH_TIMEOUT, ProfileBroker, ProfileHandle};
pub use record::{Decision, EventLog, Log};
pub use runtime::{run, run_reloading, run_with_events};
pub use secrets::Value;
pub use standalone::Broker;
pub use strip::strip_standard_input;

/// Reads the system's authorities now, for a process that will be unable to later.
pub fn load_system_roots() {
    authority::system_roots();
}

/// A panic ends the process, so no lock is ever found poisoned.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
