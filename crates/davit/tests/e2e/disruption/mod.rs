//! The steps that every job shares: record, budget, fence, drain and completion.

mod budget;
mod completion;
mod drain;
mod fence;
mod impact;
mod policy;
mod record;
mod undoing;
