//! The cluster's own kinds, which every job reads.

mod affinity;
mod constraints;
pub(crate) mod declared;
mod deferral;
mod deployment;
pub(crate) mod manifest;
mod namespace;
mod node;
mod node_claim;
pub(crate) mod owner;
mod pdb;
pub(crate) mod pod;
mod quota;
mod service;
mod sizing;
pub(crate) mod stand_in;
#[cfg(test)]
mod tests;
mod volume;
