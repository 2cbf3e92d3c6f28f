//! What every other folder is built from: keys, time, selectors, tables, history and plans. It imports none of them.

mod amount;
mod cache;
mod cause;
mod digest;
mod event;
mod history;
mod ids;
mod index;
mod json;
mod key;
mod lane;
pub(crate) mod plan;
mod quantity;
mod reference;
mod selector;
pub(crate) mod share;
mod step;
mod subject;
mod table;
mod text;
pub mod time;
mod timer;
mod variants;
mod weekly;

pub use amount::{Amount, Span};
pub(crate) use cache::{ANSWER_LIFETIME, Cache};
pub use cause::Cause;
pub use digest::digest;
pub use event::{Event, EventOptions, EventReason, NTH, NthReason, ResizeReason, StepOutcome, VpaLabels};
pub use history::{Attempt, History, Outcome, Refusal};
pub use ids::{CallId, InstanceId, MessageId, Name, NodeName, Uid, WorkloadId};
pub(crate) use index::Index;
pub use json::Json;
pub(crate) use key::objects;
pub use key::{Key, Meta, Object};
pub use lane::{Lane, Lock};
pub use plan::PlanOf;
pub use quantity::Quantity;
pub use reference::{BUILT_IN_OWNERS, Reference};
pub(crate) use selector::is_label_key;
pub use selector::{LabelSelector, Labels, Requirement, Selector};
pub use share::Share;
pub(crate) use share::pools;
pub use step::{
    ActionKey, FencePart, HealthStep, HookCall, Patched, RemediationCall, ResizeStep, RolloutStep, Step,
};
pub use subject::Subject;
pub(crate) use table::{Availability, Change, Held, watched};
pub use table::{Stamp, Table, Unknown, Update, Watched};
pub use text::{clean, switch};
pub use timer::Timer;
pub(crate) use timer::VIEW_AGE_MAX;
pub(crate) use variants::named_variants;
pub use weekly::WeeklyWindow;
