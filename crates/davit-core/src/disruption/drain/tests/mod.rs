//! The tests of the drain step.

mod stuck;
mod waits;
mod waves;
