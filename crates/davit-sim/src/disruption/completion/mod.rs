//! What follows a drain.

pub mod release;
