//! The pinned state survives failed applies, other writers and a change of layout.

mod changed_layout;
mod faults;
mod neighbours;
