//! Tests of how the cluster's own kinds are read.

mod markers;
mod sizes;
