//! The cloud's notices, from the queue, from polling and from a node's metadata service.

mod agent;
mod agent_policy;
mod hooks;
mod intake;
mod maintenance;
