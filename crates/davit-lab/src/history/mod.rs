//! The past of containers, as a cluster's monitoring would have stored it.
//!
//! A [`PodLife`] says what happened, and a [`Monitoring`] says how it was scraped. Together they give the [`Series`]
//! that [`Prometheus::backfill`](crate::Prometheus::backfill) takes. A [`Trace`] makes up realistic usage from a seed.
//!
//! ```no_run
//! use davit_lab::{Prometheus, history::*};
//!
//! # async fn example() -> anyhow::Result<()> {
//! let now = now();
//! let web = PodLife::new("shop", "web-5d4f8-x7k2p", now - WEEK..now)
//!     .owned_by(Owner::deployment("web", "web-5d4f8"))
//!     .with(ContainerLife::new("main", |_| Usage::new(0.25, 300.0 * MIB)).killed_at(now - DAY));
//! let prometheus = Prometheus::with_history(&[]).await?;
//! prometheus.backfill(Monitoring::prometheus_stack().series(&[web])).await
//! # }
//! ```

mod cadvisor;
mod monitoring;
mod pod;
pub(crate) mod remote_write;
mod series;
mod state_metrics;
mod trace;

pub use monitoring::Monitoring;
pub use pod::{ContainerLife, Owner, PodLife, Usage};
pub use series::Series;
pub use trace::{Shape, Trace};

/// A Unix time or a length of time. It is a plain number because a history has millions of them.
pub type Seconds = i64;

/// The seconds in a minute.
pub const MINUTE: Seconds = 60;
/// The seconds in an hour.
pub const HOUR: Seconds = 60 * MINUTE;
/// The seconds in a day.
pub const DAY: Seconds = 24 * HOUR;
/// The seconds in a week.
pub const WEEK: Seconds = 7 * DAY;
/// The bytes in a mebibyte.
pub const MIB: f64 = 1024.0 * 1024.0;

/// The wall clock's time.
pub fn now() -> Seconds {
    jiff::Timestamp::now().as_second()
}
