//! What `--resize`, `--recommend` and `--admission` read and write.

mod checkpoint;
mod kubelet_eviction;
pub(crate) mod metrics;
pub(crate) mod request;
pub mod review;
mod spec;
#[cfg(test)]
mod tests;
