//! The brake that every kind of rollout shares: bad images, halts, and the person who answers them.

pub mod checks;
pub mod facts;
pub mod images;
pub mod person;
pub mod scripts;
