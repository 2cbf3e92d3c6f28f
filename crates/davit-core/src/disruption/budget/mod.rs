//! Step 2: whether voluntary work may start.

mod census;
pub(crate) mod gate;
mod holds;
mod ledger;
mod limit;
mod losses;
mod overlap;
mod policy_status;
mod queue;
mod resize_turns;
mod slots;
#[cfg(test)]
mod tests;

pub use gate::disruption_of;
pub(crate) use holds::{is_withdrawn, repair_halt};
pub use ledger::{Ledger, Slot};
pub(crate) use limit::is_in_force;
pub(crate) use losses::Displaced;
pub use losses::{Losses, PoolLook};
pub(crate) use queue::{count_queue, grant_slots};
pub use resize_turns::{LastEviction, Turn, TurnNote};
