//! Rollouts of Auto Scaling groups and MachineDeployments.

pub mod checks;
pub mod draws;
pub mod interleavings;
pub mod scripts;
pub mod world;
