//! Kubernetes around davit: nodes, apps, the built-in controllers, and people who write to them.

pub mod apps;
pub mod capacity;
pub mod controllers;
pub mod facts;
pub mod names;
pub mod node;
pub mod taints;
pub mod world;
