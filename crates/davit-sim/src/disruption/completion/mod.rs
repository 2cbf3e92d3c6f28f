//! What follows a drain.

pub mod release;
pub mod scripts;
