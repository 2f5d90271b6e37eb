//! The boundary around a profile's broker: what it can reach if it is taken over, whom it serves,
//! whose name it records, and what becomes of its callers when it is dead.

mod broken_broker;
mod dead_broker;
mod foreign_sources;
mod identity;
mod strangers;
mod teams;
