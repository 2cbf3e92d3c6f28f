//! What the guard is asked, and what it answers.

use crate::{
    disruption::{EvictionReason, Tool},
    kernel::{Key, Meta, Uid, named_variants},
};

/// The settings of the guard. How long it holds is a matter for policies.
#[derive(Clone, Debug, Default)]
pub struct GuardSettings {
    /// Evictions are reviewed. Records that were made earlier are brought to their end either way.
    pub is_on: bool,
}

/// One call of the eviction API.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ask {
    /// The pod's namespace and name.
    pub pod: Key,
    /// The only pod of that name that may go, if the caller has named one.
    pub uid: Option<Uid>,
    /// The caller's user or service account.
    pub user: String,
    /// The caller is a davit, which has done for itself all that the guard would.
    pub is_own: bool,
    /// The eviction bears the descheduler's mark.
    pub is_deschedulers: bool,
    /// The API server will evict nothing.
    pub is_dry_run: bool,
}

/// The verdict on an [`Ask`], and what is to be remembered of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    /// What the caller is told.
    pub verdict: Verdict,
    /// The tool that has asked, as far as that was worked out.
    pub tool: Tool,
    /// `None` for an eviction that is to leave no trace.
    pub(super) trace: Option<Trace>,
}

/// Whether an eviction may go ahead.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// It may, though a PDB still has its say.
    Pass {
        /// Why.
        reason: PassReason,
        /// What the caller should know, such as that the pod goes with no replacement.
        warning: Option<String>,
    },
    /// The caller is to try again.
    Hold {
        /// What kind of thing it waits for.
        reason: HoldReason,
        /// The same in sentences, with the bound on the wait and the way past it.
        message: String,
        /// The leader has yet to look at the node, so the answer may change in a moment.
        is_undecided: bool,
    },
}

named_variants!(
    /// Why an eviction passes.
    PassReason {
        // It has nothing to wait for, or nothing more.
        #[default]
        Clear,
        // The call or the pod is davit's.
        Own,
        // The pod serves nobody, or is not one that davit looks after.
        Exempt,
        // The node is dead, or has a hard deadline.
        NodeGoing,
        Unguarded,
        DryRun,
        HoldRanOut,
        // davit cannot tell, or cannot act.
        FailedOpen
    }
);

named_variants!(
    /// What a held eviction waits for.
    HoldReason {
        // A slot, a window, the end of a pause, or the pods that an earlier disruption took.
        #[default]
        Turn,
        DoNotDisrupt,
        Deferred,
        WorkloadShort,
        Replacement,
        Annotation,
        // A watch that has just failed.
        View
    }
);

/// What one answer adds to the node's record.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Trace {
    pub node: Meta,
    pub reason: EvictionReason,
    /// The node goes ahead with no slot.
    pub admits: bool,
}

impl Verdict {
    /// A pass with nothing to say.
    pub fn pass(reason: PassReason) -> Self {
        Self::Pass { reason, warning: None }
    }

    /// A pass because davit cannot tell or cannot act. `why` is a clause.
    pub fn failed_open(why: &str) -> Self {
        let warning = Some(format!("davit has not guarded this eviction, as {why}"));
        Self::Pass { reason: PassReason::FailedOpen, warning }
    }
}

impl From<Verdict> for Answer {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, tool: Tool::Other, trace: None }
    }
}
