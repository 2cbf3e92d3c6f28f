//! What `--node-health` reads and writes, beyond nodes and pods.

mod node_lease;
pub(crate) mod request;
#[cfg(test)]
mod tests;
