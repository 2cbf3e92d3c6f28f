//! The tests of the record step.

mod lifecycle;
mod maintenance;
