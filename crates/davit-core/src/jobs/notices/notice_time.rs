//! Which of a notice's times can be believed, and what stands in for one that cannot.

use std::ops::RangeInclusive;

use jiff::{SignedDuration, Timestamp};

use super::message::Notice;
use crate::{
    disruption::NoticeOrigin,
    kernel::{
        Cause,
        time::{after, before, seconds},
    },
};

const DAY: i64 = 24 * 3600;
/// How long before it takes a spot instance EC2 warns of that.
pub const SPOT_NOTICE: SignedDuration = seconds(120);
/// A day of EventBridge's retries and 14 days on a queue. A notice can be late by this much, and no more.
pub const NOTICE_AGE_MAX: SignedDuration = seconds(15 * DAY);
/// How far one of the cloud's clocks may be ahead of another. A spot notice's deadline can be late by as much.
const SKEW_MAX: SignedDuration = seconds(30);
/// No cloud gives more warning that it is taking a machine. Only maintenance is announced earlier.
const WARNING_MAX: SignedDuration = seconds(2 * DAY);
/// How far a cluster's clock may be behind the cloud's.
const CLUSTER_SKEW_MAX: SignedDuration = seconds(DAY);

/// The queue's own stamp on a message, unless no message that was received now could have it.
pub fn credible_sent_at(stamp: Option<Timestamp>, received_at: Timestamp) -> Timestamp {
    stamp
        .filter(|it| around(received_at, NOTICE_AGE_MAX, CLUSTER_SKEW_MAX).contains(it))
        .unwrap_or(received_at)
}

/// Whether a notice of this cause, given at `noticed_at`, could have this deadline.
pub fn is_credible_deadline(cause: Cause, deadline: Timestamp, noticed_at: Timestamp) -> bool {
    match cause.may_be_voluntary() {
        true => deadline >= before(noticed_at, NOTICE_AGE_MAX),
        false => around(noticed_at, WARNING_MAX, WARNING_MAX).contains(&deadline),
    }
}

fn around(time: Timestamp, earlier: SignedDuration, later: SignedDuration) -> RangeInclusive<Timestamp> {
    before(time, earlier)..=after(time, later)
}

impl Notice {
    /// Replaces the times that a notice which was sent or polled at `seen_at` cannot have. Returns whether it had any.
    ///
    /// A time in the future would put the real deadline off, and outrank every later revision. One in the distant past
    /// would read as an event that the machine has already come back from.
    pub fn correct_times(&mut self, seen_at: Timestamp) -> bool {
        let (stated, stated_deadline) = (self.origin.time, self.deadline);
        if !around(seen_at, NOTICE_AGE_MAX, SKEW_MAX).contains(&stated) {
            (self.origin.time, self.stated_time) = (seen_at, Some(stated));
        }
        let (cause, time) = (self.cause, self.origin.time);
        // The date of maintenance is its own. Any other deadline follows from the notice's time.
        if let Some(deadline) = &mut self.deadline
            && !cause.may_be_voluntary()
        {
            let moved_along = after(time, deadline.duration_since(stated));
            let credible =
                [moved_along, *deadline].into_iter().find(|it| is_credible_deadline(cause, *it, time));
            *deadline = credible.unwrap_or(after(time, SPOT_NOTICE));
        }
        (time, self.deadline) != (stated, stated_deadline)
    }
}

impl NoticeOrigin {
    /// Replaces a time that a record which was created at `created` cannot have. The record may be hand-written, or
    /// have been stored with a wrong time, and a hook's heartbeats count from that time.
    pub fn correct_stored_time(&mut self, created: Timestamp) {
        if !around(created, NOTICE_AGE_MAX * 2, CLUSTER_SKEW_MAX).contains(&self.time) {
            self.time = created;
        }
    }
}
