//! The real binary against a real control plane. `docs/lab.md` says how to add a test.

mod bad_input;
mod chart;
mod commands;
mod deadline;
mod drain;
mod dry_run;
mod fence;
mod intake;
mod leadership;
mod monitoring;
mod moto;
mod records;
mod restart;
mod storm;
mod telemetry;
mod why;
mod world;
