//! Which actions go first, and which must not be in flight together.

use jiff::Timestamp;

use super::{
    ids::{CallId, Name},
    key::Key,
    step::ActionKey,
};

/// The order of work under load. An earlier lane goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Records and fences.
    Urgent,
    /// Deleting pods at their delete time. A delete must not queue behind the hung evictions that it stands in for.
    Delete,
    /// All else that is done for a pod at its delete time, and the reads that a deadline depends on.
    Deadline,
    /// Taking pods off nodes, by earliest deadline.
    Drain(Timestamp),
    /// Status and Events.
    Report,
}

/// Two actions that share a lock are never in flight together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lock {
    /// A second write to one object would only conflict with the first.
    Object(CallId),
    /// Concurrent evictions conflict on their PDB, and the server then sleeps before each retry.
    Pdb(Key),
    /// A zone's next taint must see the last, or they would share one turn.
    Zone(Name),
    /// The action conflicts with nothing but another attempt at itself.
    Call(ActionKey),
}
