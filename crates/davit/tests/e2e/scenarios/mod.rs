//! Long runs in which many things fail at once.

mod storm;
mod worst_day;
