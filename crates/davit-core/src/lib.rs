//! The view's types and every decision. No I/O, no async and no clock: time is an argument.
//!
//! This crate is internal to the `davit` binary and has no stable interface.

pub mod action;
pub mod event;
pub mod history;
pub mod json;
pub mod model;
pub mod notification;
pub mod nth_event;
pub mod plan;
pub mod recommend;
pub mod rollout;
pub mod selector;
pub mod sizing;
pub mod time;
pub mod timer;
pub mod view;

/// Yes or no, as people write it in a flag or an annotation.
pub fn switch(text: &str) -> Option<bool> {
    match text.trim_start_matches('\u{feff}').trim().to_ascii_lowercase().as_str() {
        "true" | "t" | "1" | "yes" | "y" | "on" => Some(true),
        "false" | "f" | "0" | "no" | "n" | "off" => Some(false),
        _ => None,
    }
}
