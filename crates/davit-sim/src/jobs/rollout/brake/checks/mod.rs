//! A rollout halts for harm, for nothing else, and until a person answers.

pub mod bad_images;
pub mod causes;
pub mod kept;
