//! The real controller under seeded faults, on one thread and a simulated clock.
//!
//! A [`Scenario`] is drawn from a seed and [`run`]. `docs/testing.md` describes the parts.

mod agent;
mod checks;
mod cloud;
mod coverage;
mod crashes;
mod davit;
mod faults;
mod fleet;
pub mod interleavings;
mod names;
mod network;
mod receiver;
mod replicas;
mod run;
pub mod scale;
mod scenario;
mod server;
mod state;
mod sweep;
mod trace;
mod troubles;
mod watch;
mod world;

pub use checks::Violation;
pub use coverage::Coverage;
pub use crashes::{CrashPoint, crash_at_every_write};
pub use run::{Outcome, empty_server, run};
pub use scenario::Scenario;
pub use sweep::{Sweep, sweep};
