//! The closed list of the actions that go to the cloud, which take batches where the cloud does.

use davit_cloud::{BATCH_MAX, CloudError, TAGS_BATCH_MAX};
use davit_core::{
    jobs::Action,
    kernel::{HealthStep, RolloutStep, Step},
};
use tokio::time::timeout;

use super::{health, notices, rollout};
use crate::{
    Environment, disruption,
    runtime::{
        call::TIMEOUT,
        cloud::{Entry, no_answer, transient},
        reply::Reply,
    },
};

/// Many workloads may wait for one gate, and those in a batch share one answer.
const GATES_BATCH_MAX: usize = 100;

/// A kind of call to the cloud. Each has calls in flight of its own, so that one that hangs holds up no other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    Queue,
    Tags,
    Groups,
    Power,
    Pools,
    /// A rollout's calls are apart from `Groups`, so that no lifecycle hook waits behind them.
    Rollouts,
    /// Prometheus.
    Gates,
}

impl Service {
    /// Returns `None` for a step that goes to the API server.
    pub fn of(step: Step) -> Option<Self> {
        match step {
            Step::DeleteMessage => Some(Self::Queue),
            Step::ReadTags => Some(Self::Tags),
            Step::ReadPool => Some(Self::Pools),
            Step::QueryGate => Some(Self::Gates),
            Step::Health(HealthStep::ReadPower) => Some(Self::Power),
            Step::Hook(_) | Step::ReplaceMachine => Some(Self::Groups),
            Step::Rollout(
                RolloutStep::DescribeGroup | RolloutStep::ChangeGroup | RolloutStep::SetRebalancing,
            ) => Some(Self::Rollouts),
            _ => None,
        }
    }

    pub fn batch_size(self) -> usize {
        match self {
            Self::Queue => BATCH_MAX,
            Self::Gates => GATES_BATCH_MAX,
            Self::Tags | Self::Power | Self::Pools => TAGS_BATCH_MAX,
            Self::Groups | Self::Rollouts => 1,
        }
    }

    /// Whether a drain cannot start until these calls are answered.
    pub fn holds_up_drains(self) -> bool {
        self == Self::Tags
    }

    /// Whether these calls count against the account's rate limit for EC2 and Auto Scaling.
    pub fn shares_rate_limit(self) -> bool {
        !matches!(self, Self::Queue | Self::Gates)
    }

    /// Sends one batch, and returns a reply for each of its actions, in the same order.
    pub async fn call(self, env: &Environment, actions: &[&Action]) -> Vec<Reply> {
        let result =
            timeout(TIMEOUT, self.send(env, actions)).await.unwrap_or_else(|_| Err(no_answer(TIMEOUT)));
        let (mut entries, error) = match result {
            Ok(entries) => (entries, transient("AWS gave no result for it.")),
            Err(error) => (Vec::new(), error),
        };
        entries.resize_with(actions.len(), || Err(error.clone()));
        entries.into_iter().map(|entry| entry.unwrap_or_else(|error| self.failed(env, error))).collect()
    }

    async fn send(self, env: &Environment, actions: &[&Action]) -> Result<Vec<Entry>, CloudError> {
        // A service's steps all belong to one variant of `Action`.
        macro_rules! batch_of {
            ($variant:path) => {{
                let mut batch = Vec::new();
                for action in actions {
                    if let $variant(action) = action {
                        batch.push(action);
                    }
                }
                batch
            }};
        }
        match self {
            Self::Queue => notices::delete_messages(env, &batch_of!(Action::Notice)).await,
            Self::Tags => notices::read_tags(env, &batch_of!(Action::Notice)).await,
            Self::Groups => Ok(disruption::call_group(env, &batch_of!(Action::Disruption)).await),
            Self::Power => health::read_power(env, &batch_of!(Action::Health)).await,
            Self::Pools => Ok(disruption::read_pools(env, &batch_of!(Action::Disruption)).await),
            Self::Gates => Ok(disruption::query_gates(env, &batch_of!(Action::Disruption)).await),
            Self::Rollouts => Ok(rollout::call_cloud(env, &batch_of!(Action::Rollout)).await),
        }
    }

    fn failed(self, env: &Environment, error: CloudError) -> Reply {
        if self == Self::Queue {
            env.telemetry.metrics.notices.queue_failed("delete");
        }
        error.into()
    }
}
