//! davit's own loop: its election, its watches and its coming to rest.

pub mod draws;
pub mod leader;
pub mod own_writes;
pub mod scripts;
pub mod settling;
pub mod world;
