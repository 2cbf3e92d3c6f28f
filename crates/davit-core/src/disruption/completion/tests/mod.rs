//! The tests of the completion step.

mod karpenter;
mod lifecycle_hook;
mod machine_release;
