//! The real binary against a real control plane. `docs/lab.md` says how to add a test.

mod bad_input;
mod deadline;
mod drain;
mod fence;
mod intake;
mod leadership;
mod moto;
mod records;
mod storm;
mod telemetry;
mod why;
mod world;
