//! One folder for each of davit's jobs, with its world, its draws, its checks and its scripts.

pub mod guard;
pub mod health;
pub mod notices;
pub mod notify;
pub mod rollout;
pub mod vpa;
