//! The cluster's own kinds, which every job reads.

mod affinity;
pub(crate) mod declared;
mod deployment;
mod node;
mod node_claim;
pub(crate) mod owner;
mod pdb;
pub(crate) mod pod;
mod quota;
mod service;
mod sizing;
#[cfg(test)]
mod tests;
mod volume;
