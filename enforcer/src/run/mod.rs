//! Confines one command.

pub mod broker_process;
pub mod session;
