//! `davit rightsize`: what each container should request, by the recommender's and the resizer's own functions.
//!
//! `apps.rs` gathers each workload's pods and rules, `advice.rs` judges its containers, and `totals.rs` adds them up.

mod advice;
mod apps;
mod totals;

pub use advice::{Advised, ContainerAdvice, Note, Risk, Source};
pub use apps::{App, Inventory, Manifest};
pub use totals::{Totals, ranked};
