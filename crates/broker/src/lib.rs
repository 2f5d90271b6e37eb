//! The application layer: an HTTP proxy, a fetch service, named tools and a redactor.
//!
//! Nothing that enforces depends on this crate. It parses hostile bytes, so it is meant to run
//! unprivileged and confined by the kernel.

#![forbid(unsafe_code)]

mod answers;
mod backlog;
mod body;
mod calls;
mod config;
mod credential;
mod decide;
mod descriptors;
mod dial;
mod fetch;
mod files;
mod forward;
mod half_closed;
mod message;
mod outbound;
mod paced;
mod quota;
mod record;
mod refusal;
mod runtime;
mod server;
mod strip;
mod tenants;
mod tools;
mod tunnel;
mod waiting;

pub use config::{Config, MAX_CONFIG_BYTES};
pub use record::{Decision, Log};
pub use runtime::run;
pub use server::Broker;
pub use strip::strip_standard_input;
