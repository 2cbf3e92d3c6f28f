//! Rollouts of Auto Scaling groups and MachineDeployments, and maintenance in place.

pub mod brake;
pub mod checks;
pub mod deployment_controller;
pub mod draws;
pub mod in_place;
pub mod interleavings;
pub mod scripts;
pub mod world;
