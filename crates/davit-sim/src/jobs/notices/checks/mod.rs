//! The checks on the queue and the agents.

pub mod agents;
pub mod notices;
