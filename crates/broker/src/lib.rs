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
mod fetch;
mod files;
mod forward;
mod half_closed;
mod identity;
mod message;
mod opening;
mod outbound;
mod outbound_request;
mod paced;
mod patient;
mod profile;
mod profile_broker;
mod quota;
mod record;
mod refusal;
mod resolver;
mod runtime;
mod server;
mod socket;
mod splice;
mod standalone;
mod strip;
mod task;
mod tenant;
mod tenants;
mod tools;
mod tunnel;
mod waiting;

pub use config::{Config, MAX_CONFIG_BYTES};
pub use dial::load_system_roots;
pub use profile::{Kernel, Order, State};
pub use profile_broker::{DELIVERY_TIMEOUT, ProfileBroker, ProfileHandle};
pub use record::{Decision, Log};
pub use runtime::{run, run_reloading};
pub use standalone::Broker;
pub use strip::strip_standard_input;

/// A panic ends the process, so no lock is ever found poisoned.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
