//! How pods leave a fenced node.

mod cause;
mod deadline;
mod eviction;
mod stuck;
mod surge;
