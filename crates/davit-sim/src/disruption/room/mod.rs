//! Drains that lack room for their pods, or cannot finish.

pub mod checks;
pub mod draws;
pub mod scripts;
