//! `davit rightsize`: what each container should request, by the recommender's and the resizer's own functions.
//!
//! `apps.rs` gathers each workload's pods and rules, `advice.rs` judges its containers, and `totals.rs` adds them up.
//! `model.rs` has the result.

mod advice;
mod apps;
mod model;
mod totals;

pub use apps::{App, Inventory, Manifest};
pub use model::{Advised, ContainerAdvice, Note, Risk, Source};
pub use totals::{Totals, ranked};
