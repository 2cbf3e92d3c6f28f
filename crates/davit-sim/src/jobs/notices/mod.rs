//! The cloud's notices, from the queue or from an agent.

pub mod checks;
pub mod draws;
pub mod scripts;
pub mod world;
