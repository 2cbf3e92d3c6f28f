//! Auto Scaling's lifecycle hooks and groups, and EC2's scheduled events: a state machine that is told the time.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use crate::{Machine, group::Group};

/// The name of the one Auto Scaling group.
pub const GROUP: &str = "workers";
/// The name of the lifecycle hook that is davit's.
pub const HOOK: &str = "davit";
/// The instance tag that marks a machine as one to drain, under NTH's default name.
pub const MANAGED_TAG: &str = "aws-node-termination-handler/managed";
/// However many heartbeats it gets, a hook ends after this many time-outs, or after this long.
const TIMEOUTS_MAX: u32 = 100;
const HOLD_MAX: Duration = Duration::from_secs(48 * 3600);

/// A machine held by a hook.
#[derive(Clone, Debug)]
pub struct LifecycleAction {
    /// The machine that is held.
    pub instance_id: String,
    /// When the hook times out, unless a heartbeat comes first.
    pub expires_at: Timestamp,
    ends_at: Timestamp,
    /// How many heartbeats have been accepted.
    pub heartbeats: usize,
    /// When a caller let the machine go on, if one has.
    pub completed_at: Option<Timestamp>,
}

/// A reboot that `DescribeInstanceStatus` announces.
#[derive(Clone, Debug)]
pub struct ScheduledEvent {
    /// The machine that is to be rebooted.
    pub instance_id: String,
    /// The earliest time of the reboot.
    pub not_before: Timestamp,
    /// A cancelled event is still listed, with `[Canceled]` before its description.
    pub is_cancelled: bool,
}

/// All that Auto Scaling and EC2 know, and the switches for their faults. Tests edit it directly.
pub struct Fleet {
    /// How long a lifecycle action lasts after its start or its last heartbeat.
    pub hook_timeout: Duration,
    /// The group's terminate hooks that are some other tool's.
    pub other_hooks: Vec<&'static str>,
    /// The whole account is over its rate limit.
    pub is_throttled: bool,
    /// Every lifecycle action so far, by token.
    pub actions: BTreeMap<String, LifecycleAction>,
    /// The scheduled events that polling finds.
    pub events: Vec<ScheduledEvent>,
    /// The instances that EC2 knows, apart from those of [`Self::group`].
    pub machines: Vec<Machine>,
    /// By id, the state of each machine that is not running.
    pub states: BTreeMap<String, &'static str>,
    /// The id in each call that had the group replace a machine.
    pub replaced: Vec<String>,
    /// Ids of the machines that lack the managed tag.
    pub untagged: BTreeSet<String>,
    /// The error code with which an operation fails.
    pub errors: BTreeMap<&'static str, &'static str>,
    /// Operations whose next call takes effect, and is answered with an error.
    pub lost_replies: BTreeSet<&'static str>,
    /// The group called [`GROUP`], if the test has a rollout.
    pub group: Option<Group>,
}

impl Default for Fleet {
    fn default() -> Self {
        Self {
            hook_timeout: Duration::from_secs(300),
            other_hooks: Vec::new(),
            is_throttled: false,
            actions: BTreeMap::new(),
            events: Vec::new(),
            machines: Vec::new(),
            states: BTreeMap::new(),
            replaced: Vec::new(),
            untagged: BTreeSet::new(),
            errors: BTreeMap::new(),
            lost_replies: BTreeSet::new(),
            group: None,
        }
    }
}

impl Fleet {
    /// Starts a lifecycle action, and returns its token.
    pub fn hold(&mut self, instance_id: &str, now: Timestamp) -> String {
        let token = format!("00000000-0000-4000-8000-{:012}", self.actions.len());
        let expires_at = now + self.hook_timeout;
        let action = LifecycleAction {
            instance_id: instance_id.into(),
            expires_at,
            ends_at: now + (self.hook_timeout * TIMEOUTS_MAX).min(HOLD_MAX),
            heartbeats: 0,
            completed_at: None,
        };
        self.actions.insert(token.clone(), action);
        token
    }

    fn active(&mut self, token: &str, now: Timestamp) -> Option<&mut LifecycleAction> {
        self.actions.get_mut(token).filter(|action| action.completed_at.is_none() && now < action.expires_at)
    }

    /// Puts off the action's time-out, and returns whether the action was active.
    pub fn heartbeat(&mut self, token: &str, now: Timestamp) -> bool {
        let expires_at = now + self.hook_timeout;
        let Some(action) = self.active(token, now) else { return false };
        action.expires_at = expires_at.min(action.ends_at);
        action.heartbeats += 1;
        true
    }

    /// Ends the action, and returns whether it was active.
    pub fn complete(&mut self, token: &str, now: Timestamp) -> bool {
        let Some(action) = self.active(token, now) else { return false };
        action.completed_at = Some(now);
        true
    }
}
