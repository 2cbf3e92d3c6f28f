//! The checks on silent nodes and on machines that are off.

pub mod node_health;
pub mod out_of_service;
