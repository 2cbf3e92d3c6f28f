//! Whole clusters and sequences of faults that tests, demos and benchmarks share.

pub mod large;
pub mod patching;
pub mod placement;
pub mod playground;
pub mod storm;
pub mod worst_day;
