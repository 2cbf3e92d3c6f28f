//! The view's types and every decision. No I/O, no async and no clock: time is an argument.
//!
//! This crate is internal to the `davit` binary and has no stable interface.

pub mod action;
pub mod event;
pub mod history;
pub mod model;
pub mod notification;
pub mod nth_event;
pub mod plan;
pub mod selector;
pub mod time;
pub mod view;
