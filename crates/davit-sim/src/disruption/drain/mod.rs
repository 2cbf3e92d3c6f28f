//! How pods leave a node.

pub mod deadlines;
pub mod drained;
pub mod removal;
pub mod scripts;
pub mod surge;
