//! Kubernetes' wire formats: davit's CRD and key names, objects in, requests out.
//!
//! This crate is internal to the `davit` binary and has no stable interface.

pub mod crd;
pub mod keys;
pub mod ownership;
pub mod reply;
pub mod request;
pub mod review;
pub mod wire;
