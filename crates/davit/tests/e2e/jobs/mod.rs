//! One folder for each of davit's jobs.

mod health;
mod karpenter;
mod notices;
mod notify;
pub mod rollout;
mod vpa;
