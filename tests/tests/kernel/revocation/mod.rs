//! Live flows end when a reload or a quarantine takes their permission away.

mod flows;
mod quarantine;
mod records;
