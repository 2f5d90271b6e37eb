//! Host rules: any client reaches an allowed name through its profile's broker, and nothing else.

mod draining;
mod ending;
mod hints;
mod lifecycle;
mod limits;
mod reach;
mod resolving;
mod slow_broker;
mod trial;
mod tunnels;
mod upstream;
