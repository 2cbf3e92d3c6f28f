//! Nodes that fail with no notice, and their repair.

pub mod checks;
pub mod draws;
pub mod repair_scripts;
pub mod scripts;
pub mod world;
