//! The tools that every job runs on. Nothing here knows a job by name.

pub(crate) mod access;
pub(crate) mod backoff;
pub mod call;
pub(crate) mod clock;
pub(crate) mod cloud;
pub(crate) mod debounce;
pub(crate) mod dry_run;
pub(crate) mod election;
pub(crate) mod metrics;
pub(crate) mod probes;
pub(crate) mod reply;
pub(crate) mod requests;
pub(crate) mod retry;
pub(crate) mod watch;
