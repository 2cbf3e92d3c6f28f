//! Maintenance in place: nodes that are drained, rebooted and given back.

pub mod checks;
pub mod draws;
pub mod facts;
pub mod hosts;
pub mod scripts;
pub mod world;
