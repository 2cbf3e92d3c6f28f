//! Notifications of drains. Any seed may switch them on, so this job has no draws of its own.

pub mod checks;
pub mod scripts;
pub mod world;
