//! The path that every job shares. A record waits for its budget, and its node is then fenced, drained and completed.

pub mod budget;
pub mod completion;
pub mod drain;
pub mod draws;
pub mod facts;
pub mod fence;
pub mod gates;
pub mod impact;
pub mod record;
pub mod room;
pub mod world;
