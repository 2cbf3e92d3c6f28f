//! The real binary against a real control plane. `docs/lab.md` says how to add a test.

mod agent;
mod agent_policy;
mod bad_input;
mod chart;
mod commands;
mod deadline;
mod drain;
mod dry_run;
mod fence;
mod hooks;
mod intake;
mod karpenter;
mod leadership;
mod maintenance;
mod monitoring;
mod moto;
mod notifications;
mod nth;
mod records;
mod restart;
mod storm;
mod telemetry;
mod why;
mod world;
