//! A gate on Prometheus that closes, fails and opens.

pub mod checks;
pub mod draws;
pub mod scripts;
pub mod world;
