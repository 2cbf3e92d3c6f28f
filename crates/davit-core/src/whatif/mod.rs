//! Answers that come from playing the real planners on a copy of the view: `davit plan`, a dry run and `davit release`.
//! `davit check`, in `check/`, plays the loss of nodes instead, and `davit rightsize`, in `rightsize/`, the recommender.
//!
//! `effect.rs` says what an action would do to the view. `preview.rs` uses it for `davit plan`, and `forecast.rs` for
//! `--dry-run`. `release.rs` lists what an uninstall must undo.

pub mod check;
mod downtime;
mod effect;
mod forecast;
mod pdb_outlook;
mod preview;
mod release;
pub mod rightsize;
#[cfg(test)]
mod tests;

#[cfg(test)]
pub(crate) use effect::effect;
pub use forecast::{ask_gates, forecast};
pub use pdb_outlook::Verdict;
pub use preview::{PodOutlook, Preview, WorkloadOutlook, preview};
pub use release::{Release, release};
