//! The real controller under seeded faults, on one thread and a simulated clock.
//!
//! A [`Scenario`] is drawn from a seed or scripted, and then [`run`]. `docs/testing.md` describes the parts.

#![warn(missing_docs)]

mod checks;
mod cloud;
mod cluster;
mod disruption;
mod engine;
mod jobs;
mod runtime;
pub mod scale;
mod scenario;
mod script;
mod scripts;
mod server;

pub use engine::{
    check::Violation,
    coverage::Coverage,
    run::{Outcome, empty_server, run},
    sweep::{Sweep, sweep},
};
pub use jobs::rollout::interleavings;
pub use scenario::{
    Scenario,
    crashes::{CrashPoint, crash_at_every_write},
    topic::Topic,
};
pub use script::Script;
pub use scripts::all_scripts;
