//! The closed list of actions: those of the shared steps, and each job's own.

use std::fmt;

use jiff::{SignedDuration, Timestamp};

use super::{health::HealthAction, notices::NoticeAction, rollout::RolloutAction, vpa::ResizeAction};
use crate::{
    disruption::{Borrowed, DisruptionAction},
    kernel::{ActionKey, HealthStep, Lane, Lock, Patched, ResizeStep, RolloutStep, Step},
};

/// What a plan asks for. An action carries its preconditions, and leaves the executor nothing to choose.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// An action of the shared steps. Any job may ask for these too.
    Disruption(DisruptionAction),
    /// A call for a message on the queue.
    Notice(NoticeAction),
    /// An action of `--node-health`.
    Health(HealthAction),
    /// An action of `--rollouts`.
    Rollout(RolloutAction),
    /// An action of `--resize` or `--recommend`.
    Resize(ResizeAction),
}

impl From<DisruptionAction> for Action {
    fn from(action: DisruptionAction) -> Self {
        Self::Disruption(action)
    }
}

impl From<NoticeAction> for Action {
    fn from(action: NoticeAction) -> Self {
        Self::Notice(action)
    }
}

impl From<HealthAction> for Action {
    fn from(action: HealthAction) -> Self {
        Self::Health(action)
    }
}

impl From<ResizeAction> for Action {
    fn from(action: ResizeAction) -> Self {
        Self::Resize(action)
    }
}

impl Action {
    /// The key under which the history keeps this action's attempts.
    pub fn key(&self) -> ActionKey {
        let (step, object) = match self {
            Self::Disruption(action) => return action.key(),
            Self::Notice(action) => return action.key(),
            Self::Health(action) => (Step::Health(action.target().0), action.target().1.uid.clone().into()),
            Self::Rollout(action) => (Step::Rollout(action.target().0), action.target().1),
            Self::Resize(action) => (Step::Resize(action.target().0), action.target().1),
        };
        ActionKey { step, object }
    }

    /// The action's place in the executor's order of work.
    pub fn lane(&self) -> Lane {
        match self {
            Self::Disruption(action) => action.lane(),
            Self::Notice(_) => Lane::Urgent,
            Self::Health(action) => action.lane(),
            Self::Rollout(_) => Lane::Drain(Timestamp::MAX),
            Self::Resize(action) => action.lane(),
        }
    }

    /// What the action must have to itself while it is in flight.
    pub fn locks(&self) -> Vec<Lock> {
        match self {
            Self::Disruption(action) => action.locks(),
            Self::Notice(action) => vec![action.lock()],
            Self::Health(action) => action.locks().unwrap_or_else(|| vec![Lock::Call(self.key())]),
            Self::Rollout(RolloutAction::Patch { object, .. }) => {
                vec![Lock::Object(object.uid.clone().into())]
            }
            Self::Rollout(_) => vec![Lock::Object(self.key().object)],
            Self::Resize(action) => vec![action.lock()],
        }
    }

    /// The action as one of the shared steps, or `None` if it is a job's own.
    pub fn as_shared(&self) -> Option<&DisruptionAction> {
        if let Self::Disruption(action) = self { Some(action) } else { None }
    }

    /// See [`DisruptionAction::patience`].
    pub fn patience(&self) -> Option<SignedDuration> {
        self.as_shared()?.patience()
    }

    /// See [`DisruptionAction::pressing_deadline`].
    pub fn pressing_deadline(&self) -> Option<Timestamp> {
        self.as_shared()?.pressing_deadline()
    }

    /// See [`DisruptionAction::goes_beyond`].
    pub fn goes_beyond(&self, earlier: &Self) -> bool {
        self.as_shared().zip(earlier.as_shared()).is_some_and(|(action, earlier)| action.goes_beyond(earlier))
    }

    /// Whether the action is for the management cluster, which holds Cluster API's objects.
    pub fn is_for_management(&self) -> bool {
        use Patched::{Deployment, DeploymentStatus, Machine, Set};
        use RolloutStep::{CreateSet, DeleteSet, Patch};
        match self {
            Self::Disruption(DisruptionAction::Disown { kind, .. }) => {
                matches!(kind, Borrowed::MachineSet | Borrowed::MachineDeployment)
            }
            Self::Rollout(action) => matches!(
                action.target().0,
                CreateSet | DeleteSet | Patch(Deployment | DeploymentStatus | Set | Machine)
            ),
            _ => false,
        }
    }

    /// Whether the action only reads, so that even a dry run carries it out.
    pub fn is_look_up(&self) -> bool {
        matches!(
            self.key().step,
            Step::ReadTags
                | Step::ReadPool
                | Step::QueryGate
                | Step::ReadOwner
                | Step::Health(HealthStep::ReadPower)
                | Step::Rollout(RolloutStep::DescribeGroup)
                | Step::Resize(ResizeStep::ReadAdmission)
        )
    }
}

/// The text completes "davit would ..." and "could not ...".
impl fmt::Display for Action {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disruption(action) => action.fmt(out),
            Self::Notice(action) => action.fmt(out),
            Self::Health(action) => action.fmt(out),
            Self::Rollout(action) => action.fmt(out),
            Self::Resize(action) => action.fmt(out),
        }
    }
}
