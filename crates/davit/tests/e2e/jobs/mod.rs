//! One folder for each of davit's jobs.

mod guard;
mod health;
mod karpenter;
mod notices;
mod notify;
pub mod rollout;
mod vpa;
