//! The budgets that a voluntary drain of one node must keep to.

use std::fmt;

use jiff::Timestamp;

use super::losses::{Losses, LostMachine};
use crate::{
    cluster::Node,
    disruption::{
        DisruptionSettings, Situation,
        policy::{NodeBudget, Policy},
        record::{Record, Rules},
    },
    kernel::{Cause, Name, Timer},
};

/// How many of the nodes may be down where no budget is in force. It is rounded up, so one node always may.
const DEFAULT_PERCENT: usize = 10;

/// One bound on how many nodes may be down. A record needs room in every limit that binds it.
#[derive(Clone, Copy)]
pub(crate) enum Limit<'a> {
    /// One of a policy's budgets. `value` is that of its `per` label, and nodes without the label share the empty
    /// one.
    Budget { policy: &'a Policy, index: usize, value: Option<&'a str> },
    /// A share of all the nodes that davit selects, for a record that no budget binds.
    Default,
    /// The default for Manual drains. A person keeps drained nodes for as long as they like, so it counts only
    /// the drains under way and the machines that are owed.
    ManualPace,
    /// The default for another tool's evictions, which has no count. It only makes all the nodes one pool.
    Unlimited,
    /// One control-plane node at a time, on top of any other limit.
    ControlPlane,
}

impl<'a> Limit<'a> {
    /// The limits that bind the record now. The plan wakes when that may change.
    pub fn binding(
        situation: Situation<'a>,
        node: &'a Node,
        record: &Record,
        timer: &mut Timer,
    ) -> Vec<Self> {
        let heeds_windows = record.spec.rollout.as_ref().is_none_or(|origin| !origin.scale_down);
        Self::binding_cause(situation, node, record.spec.cause, heeds_windows, timer)
    }

    /// The same for work that has no record yet. Without `heeds_windows`, no budget with a schedule binds it.
    pub fn binding_cause(
        situation: Situation<'a>,
        node: &'a Node,
        cause: Cause,
        heeds_windows: bool,
        timer: &mut Timer,
    ) -> Vec<Self> {
        let mut limits = Vec::new();
        for policy in Rules::of(situation, Some(node)).policies {
            for (index, budget) in policy.budgets.iter().enumerate() {
                if budget.binds(cause)
                    && (heeds_windows || budget.window.is_none())
                    && is_in_force(situation, budget, timer)
                {
                    limits.push(Self::of_budget(policy, index, node));
                }
            }
        }
        if limits.is_empty() {
            limits.push(match cause {
                Cause::Manual => Self::ManualPace,
                Cause::Eviction => Self::Unlimited,
                _ => Self::Default,
            });
        }
        if node.is_control_plane() {
            limits.push(Self::ControlPlane);
        }
        limits
    }

    pub(super) fn of_budget(policy: &'a Policy, index: usize, node: &'a Node) -> Self {
        Self::Budget { policy, index, value: group(&policy.budgets[index], node) }
    }

    pub fn value(self) -> Option<&'a str> {
        if let Self::Budget { value, .. } = self { value } else { None }
    }

    /// Whether the node is in the limit's pool.
    pub fn covers(self, settings: &DisruptionSettings, node: &Node) -> bool {
        match self {
            Self::Budget { policy, index, value } => {
                policy.selector.matches(&node.labels) && group(&policy.budgets[index], node) == value
            }
            Self::Default | Self::ManualPace | Self::Unlimited => settings.selects(node),
            Self::ControlPlane => node.is_control_plane(),
        }
    }

    /// Whether a loss at that time, on a node that these policies selected, was in this limit's pool.
    pub fn shares_pool(self, pools: &[Name], time: Timestamp) -> bool {
        match self {
            // The node may be gone, so there is no telling whether a later policy would have selected it.
            Self::Budget { policy, .. } => {
                pools.contains(&policy.meta.key.name)
                    || Losses::is_pool_unknown(pools)
                    || policy.meta.created > time
            }
            Self::Default | Self::ManualPace | Self::Unlimited => true,
            Self::ControlPlane => false,
        }
    }

    /// Whether a machine that has gone was in the limit's pool.
    pub fn covers_lost(self, lost: &LostMachine) -> bool {
        match self {
            Self::Budget { policy, index, value } => {
                let group = policy.budgets[index]
                    .per
                    .as_ref()
                    .map(|key| lost.labels.get(key).map_or("", String::as_str));
                self.shares_pool(&lost.pools, lost.gone_at.unwrap_or(lost.since))
                    && (group == value || Losses::is_pool_unknown(&lost.pools))
            }
            Self::Default | Self::ManualPace | Self::Unlimited => true,
            Self::ControlPlane => lost.is_control_plane(),
        }
    }

    /// How many nodes of a pool of this size may be down.
    pub fn allowed(self, size: usize) -> usize {
        match self {
            Self::Budget { policy, index, .. } => policy.budgets[index].nodes.of(size).unwrap_or(0),
            Self::Default | Self::ManualPace => (size * DEFAULT_PERCENT).div_ceil(100),
            Self::Unlimited => usize::MAX,
            Self::ControlPlane => 1,
        }
    }

    /// Whether every node of the pool may be down at once, whatever its size.
    pub fn allows_all(self) -> bool {
        const LARGE: usize = 1_000_000;
        self.allowed(LARGE) >= LARGE
    }

    /// The name under which a slot stores the limit. No policy's name has a bracket, so the built-in ones cannot
    /// clash.
    pub fn pool(self) -> Name {
        match self {
            Self::Budget { policy, .. } => policy.meta.key.name.clone(),
            Self::Default => "(default)".into(),
            Self::ManualPace => "(manual)".into(),
            Self::Unlimited => "(evictions)".into(),
            Self::ControlPlane => "(control-plane)".into(),
        }
    }
}

/// Whether the budget's schedule, if it has one, is open now. The plan wakes when that changes.
pub(crate) fn is_in_force(situation: Situation<'_>, budget: &NodeBudget, timer: &mut Timer) -> bool {
    budget.window.as_ref().is_none_or(|window| {
        let (is_open, until) = window.state(situation.now);
        timer.set(until);
        is_open
    })
}

fn group<'a>(budget: &NodeBudget, node: &'a Node) -> Option<&'a str> {
    budget.per.as_ref().map(|key| node.labels.get(key).unwrap_or_default())
}

/// No two limits read alike, so this also serves as a limit's key.
impl fmt::Display for Limit<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Budget { policy, index, value } => {
                write!(out, "budgets[{index}] of DisruptionPolicy {}", policy.meta.key)?;
                let group = policy.budgets[*index].per.as_ref().zip(*value);
                group.map_or(Ok(()), |(key, value)| write!(out, " ({key}={value})"))
            }
            Self::Default => write!(out, "the default budget of {DEFAULT_PERCENT}%"),
            Self::ManualPace => {
                write!(out, "the default pace of manual drains, {DEFAULT_PERCENT}% of the nodes")
            }
            Self::Unlimited => write!(out, "no budget"),
            Self::ControlPlane => write!(out, "the control plane's budget"),
        }
    }
}
