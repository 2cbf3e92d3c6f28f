//! Whether each policy that has windows lets voluntary work start, and when it next will.

use davit_api::request;
use davit_controller::call;
use davit_core::{
    disruption::Policy,
    kernel::{Name, WeeklyWindow},
};
use jiff::Timestamp;
use serde::Serialize;

use crate::commands::{
    output::{Phrase, Tone},
    session::Session,
    words::moment,
};

/// The fields of one entry in `windows`. They are public, and never change.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    policy: Name,
    open: bool,
    next_window_at: Option<Timestamp>,
}

/// Someone who may not list policies still gets the rest of the status, whose queued records name their window.
pub async fn all(session: &Session) -> Vec<Window> {
    let listing = call::list::<Policy>(&session.client, &request::all::<Policy>()).await;
    let now = session.now();
    let window = |policy: Policy| {
        let opens = WeeklyWindow::next_of(&policy.windows, now)?.start;
        Some(Window {
            policy: policy.meta.key.name,
            open: opens <= now,
            next_window_at: (now < opens).then_some(opens),
        })
    };
    listing.into_iter().flat_map(|listing| listing.items).filter_map(window).collect()
}

impl Window {
    pub fn line(&self, now: Timestamp) -> Phrase {
        let state = match self.next_window_at {
            Some(time) => format!("its next window opens at {}", moment(time, now)),
            None => "a window is open".into(),
        };
        (Tone::Plain, format!("DisruptionPolicy {}: {state}.", self.policy))
    }
}
