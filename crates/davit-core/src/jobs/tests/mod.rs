//! Tests that cut across every job.

mod odd_input;
mod unknown_kinds;
