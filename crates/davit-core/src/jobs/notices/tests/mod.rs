//! Tests of the two ways in which a notice arrives.

mod agent;
mod intake;
