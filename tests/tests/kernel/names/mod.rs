//! Host rules: any client reaches an allowed name through its profile's broker, and nothing else.

mod hints;
mod lifecycle;
mod limits;
mod reach;
mod resolving;
mod tunnels;
mod upstream;
