//! The kinds and the requests of the steps that every disruption goes through. This folder imports no job.

pub(crate) mod ledger;
mod placeholder;
mod policy;
pub(crate) mod policy_crd;
pub(crate) mod record;
pub(crate) mod record_crd;
pub mod remediation;
pub(crate) mod request;
#[cfg(test)]
mod tests;
pub(crate) mod undo;
