//! The DNS audit: what it records, what it believes, and when it raises an alarm.

mod damage;
mod names;
mod proxy;
mod rebinding;
mod transport;
mod trust;
