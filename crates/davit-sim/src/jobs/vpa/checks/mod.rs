//! The checks on resizes and on the recommender.

pub mod history;
pub mod labels;
pub mod resizes;
