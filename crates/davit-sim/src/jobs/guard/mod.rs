//! The guard: other tools evict pods, and the API server asks davit first.

pub mod checks;
pub mod draws;
pub mod facts;
pub mod scripts;
pub mod webhook;
pub mod world;
