//! What `--resize`, `--recommend` and `--admission` read and write.

mod checkpoint;
mod kubelet_eviction;
mod marks;
pub(crate) mod metrics;
pub(crate) mod request;
pub mod review;
mod spec;
#[cfg(test)]
mod tests;
