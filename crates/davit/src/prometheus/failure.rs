//! Why a call to Prometheus failed, and what might help.

use std::{fmt, time::Duration};

/// A failed call. Its message holds no credential, and no part of the URL.
#[derive(Clone, Debug)]
pub struct Failure {
    pub remedy: Remedy,
    pub message: String,
}

/// What might make a call work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Remedy {
    /// The query met a limit on points, samples, series or bytes.
    AskLess,
    /// The query took too long. A smaller one may not.
    AskLessSlowly,
    /// The server is limiting its clients, and may have said for how long.
    Wait(Option<Duration>),
    /// The server, the way to it or one of its stores failed, and may be back.
    Retry,
    /// Only a person can help.
    None,
}

impl Failure {
    pub fn new(remedy: Remedy, message: impl Into<String>) -> Self {
        Self { remedy, message: message.into() }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)
    }
}
