//! Step 2: whether a record that is due may start its drain, or is Queued.
//!
//! Two plans share the work. The node's plan asks `gate.rs` *whether* a record is Queued. The queue's plan, in
//! `queue.rs`, grants **slots** by writing them to the **ledger** (a ConfigMap), and writes into the status of every
//! other queued record *why* it waits. The node's next plan sees its slot, and fences.
//!
//! # Who needs no slot
//!
//! Work that is not voluntary never queues (`record::deadline::is_voluntary`): a spot interruption, a scale-in, a
//! stopped instance, maintenance whose window has opened, and all work where policies are not heeded. Nor is a drain
//! that began on a slot, or whose node is empty already, ever queued again. So the voluntary causes are Manual,
//! Rebalance, ScheduledMaintenance, Unhealthy and Rollout. Another tool's evictions queue too, by the rules in
//! `outside.rs`.
//!
//! Voluntary work starts with no slot under these exemptions, which `gate::exemption` checks in this order. If the
//! exemption ends while pods are left, the record is Queued again.
//!
//! | `Exemption` | When |
//! |---|---|
//! | `Deadline` | Its `latest_start` has come, so more waiting would miss its deadline |
//! | `OtherDrain` | Another record is draining the same node, or has emptied it |
//! | `Karpenter` | The node's NodeClaim is being deleted, so the node goes anyway |
//! | `NotReady` | The node has been unready for a minute, or a repair rule on Ready or Cluster API has given it up |
//!
//! The last two skip only budgets and losses. To begin, they still need a current view of nodes and policies, and to
//! pass rows 2 to 5 below.
//!
//! # Why a record waits
//!
//! Records are considered in the order in which they became due, and each gets the first reason that applies. Row 1
//! is checked by `count_queue`, rows 2 to 13 by `Pass::consider`, and row 14 by `grant_slots`. A record that waits
//! does not hold up a later one that could go.
//!
//! | | `QueueReason` | It waits because | Decided in |
//! |---|---|---|---|
//! | 1 | `Ledger` | A kind that could fill a budget is unknown or stale, or only an agent runs | `queue::require_view` |
//! | 2 | `InvalidPolicy`, `Paused` | A policy that selects the node is unusable or paused | `holds.rs`: `Rules::hold` |
//! | 3 | `DoNotDisrupt` | The node has a do-not-disrupt annotation | `holds.rs`: `Rules::hold` |
//! | 4 | `Ledger` | The rollout that made the record cannot be read | `holds::unknown_requester` |
//! | 5 | `RepairHalted` | It is a repair, and too much of the pool is unhealthy or has just been | `holds::repair_hold`, `storm.rs` |
//! | | `Window`, `Deferred` | No window of a policy is open, or not those of the node's pods | `windows::obstacle` |
//! | | `Gate` | A gate's query returns a series, fails, or has no fresh answer | `GateCheck::obstacle` |
//! | 6 | `Retrying` | Its drain was stuck, and its node has just been given back | `stuck::paused_until` |
//! | 7 | `Halted` | Lost pods or machines are overdue, or the ledger has lost count of them | `losses::obstacle` |
//! | 8 | `Budget` | A budget is full: a policy's, the default 10%, or the control plane's | `Pass::full_budget` |
//! | | `Pace` | It is Manual, no budget binds it, and 10% of the nodes are draining or owed | `Pass::full_budget` |
//! | 9 | `Settling` | Pods that an earlier disruption took are not Ready again yet | `losses::obstacle` |
//! | 10 | `Settling` | With the drains under way, it would take too much of one workload | `Overlap::obstacle` |
//! | 11 | `Ledger` | The ledger holds as many slots as it can | `Pass::consider` |
//! | 12 | `NoRoom` | A pod that serves would have nowhere to go | `RoomCheck::ask` |
//! | 13 | | Nothing stands in the way, and it is given a slot | `Pass::consider` |
//! | 14 | `Ledger` | The write of that slot keeps failing | `grant_slots` |
//!
//! A budget is filled by every node that is down for any reason (unready, cordoned, or being removed by another tool),
//! and by every lost machine that is still owed. In row 10, too much is all of a workload's Ready pods under a policy's
//! budget, and otherwise over 25% of them. Pods that have a PDB or a surge are exempt from that.
//!
//! `gate::is_queued` also keeps an unfenced node waiting, with no reason of its own, if its slot has gone stale, its
//! rollout has withdrawn it, or its deadline has passed while the view of records is old.
//!
//! # The files, in order
//!
//! 1. `gate.rs` and `queue.rs` are the two plans, and `ledger.rs` is what they share. `pass.rs` goes through the queue,
//!    and `wait.rs` tells a record why it waits.
//! 2. `holds.rs` stops work whatever room there is. It also pauses a voluntary drain that is under way.
//!    `windows.rs` and `query_gates` only keep one from starting.
//! 3. `limit.rs` says which budgets bind a node, `census.rs` which nodes count against them, and `slots.rs` how long
//!    a slot is held.
//! 4. `losses` follows the pods and machines that disruptions took, and `overlap.rs` those that they are about to.
//! 5. `room` looks for room for a drain's pods, and `stuck.rs` takes the slot from a drain that cannot finish.
//! 6. `policy_status.rs` shows the count on each policy. `resize_turns.rs` is a format that the ledger also stores.

mod census;
pub(crate) mod gate;
mod holds;
mod ledger;
mod limit;
mod losses;
pub(crate) mod outside;
mod overlap;
mod pass;
mod policy_status;
mod query_gates;
mod queue;
mod resize_shrink;
mod resize_turns;
pub(crate) mod room;
mod slots;
mod storm;
mod stuck;
#[cfg(test)]
mod tests;
mod wait;
mod windows;

pub use gate::disruption_of;
pub(crate) use holds::{is_withdrawn, repair_halt};
pub use ledger::{Ledger, Slot};
pub(crate) use limit::is_in_force;
pub(crate) use losses::Displaced;
pub use losses::{Losses, PoolSnapshot};
pub(crate) use query_gates::GateAnswers;
pub use query_gates::{AlertFilter, GATE_TIMEOUT, GateAnswer, GateSettings};
pub(crate) use queue::{collect_placeholders, count_queue, grant_slots};
pub use resize_shrink::{MemoryChange, Shrink, ShrinkKill};
pub use resize_turns::{LastEviction, Turn, TurnNote};
pub use room::{ASK_TIME, Placeholder, WORKLOAD_LABEL};
pub(crate) use storm::storm_hold;
pub(crate) use stuck::is_stuck;
