//! The jobs that have kinds or requests of their own, a folder each. None imports another.

pub mod guard;
pub(crate) mod health;
pub(crate) mod rollout;
pub(crate) mod vpa;
