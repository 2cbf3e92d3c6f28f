//! Recommendations and resizes.

pub mod checks;
pub mod draws;
pub mod scripts;
pub mod world;
