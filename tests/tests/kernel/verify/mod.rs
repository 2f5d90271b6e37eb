//! The commands that report on the boundary: `verify`, `wait` and `status`.

mod gaps;
mod gate;
mod proofs;
mod status;
