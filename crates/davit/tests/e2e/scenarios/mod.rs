//! Long runs in which many things fail at once.

mod placement;
mod storm;
mod worst_day;
