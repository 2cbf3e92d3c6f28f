//! The calls that davit makes about machines: Auto Scaling's lifecycle hooks, replacements and groups, and EC2's tags and events.

use std::collections::BTreeMap;

use davit_core::{
    disruption::{Hook, HookDescription, PoolSnapshot},
    jobs::{
        health::Power,
        notices::Notice,
        rollout::{Group, GroupCall},
    },
    kernel::{InstanceId, Name},
};
use futures::future::BoxFuture;
use jiff::Timestamp;

use crate::CloudError;

/// The most values that one EC2 filter takes.
pub const TAGS_BATCH_MAX: usize = 200;

/// What a call found a lifecycle action to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookState {
    /// The action was still waiting, and the call has had its effect.
    Active,
    /// The action had been completed, or had timed out, before the call.
    Over,
}

pub(crate) type Answer<'a, T> = BoxFuture<'a, Result<T, CloudError>>;

/// The cloud's machines and their groups. The caller sets deadlines and retries.
pub trait Fleet: Send + Sync {
    /// Completes the lifecycle action, which lets the machine go on its way.
    fn complete<'a>(&'a self, instance: &'a InstanceId, hook: &'a Hook) -> Answer<'a, HookState>;

    /// Starts the lifecycle action's time-out again.
    fn heartbeat<'a>(&'a self, instance: &'a InstanceId, hook: &'a Hook) -> Answer<'a, HookState>;

    /// Reads the hook's settings. `None` if the group has no such hook.
    fn describe_hook<'a>(&'a self, hook: &'a Hook) -> Answer<'a, Option<HookDescription>>;

    /// Has the instance's Auto Scaling group terminate it and launch another. The group's size stays as it is, so a
    /// repeat is harmless. Returns AWS's words if it knows the instance in no group.
    fn replace<'a>(&'a self, instance: &'a InstanceId) -> Answer<'a, Result<(), String>>;

    /// Reads or changes a group. Only a read returns a group, and only one that exists. The inner error is AWS's
    /// refusal.
    fn call_group<'a>(
        &'a self,
        group: &'a str,
        call: &'a GroupCall,
    ) -> Answer<'a, Result<Option<Group>, String>>;

    /// Whether each of up to [`TAGS_BATCH_MAX`] instances has the tag. One that EC2 does not know is left out.
    fn have_tag<'a>(
        &'a self,
        instances: &'a [InstanceId],
        tag: &'a str,
    ) -> Answer<'a, BTreeMap<InstanceId, bool>>;

    /// Whether each of up to [`TAGS_BATCH_MAX`] instances is off. One that EC2 does not know is left out.
    fn power<'a>(&'a self, instances: &'a [InstanceId]) -> Answer<'a, BTreeMap<InstanceId, Power>>;

    /// The Auto Scaling group, if any, that each of up to [`TAGS_BATCH_MAX`] instances is or was in. One that EC2 does
    /// not know is left out.
    fn groups_of<'a>(&'a self, instances: &'a [InstanceId])
    -> Answer<'a, BTreeMap<InstanceId, Option<Name>>>;

    /// A group's size and instances. Unlike a rollout's read of a group, this reads no launch template.
    fn pool<'a>(&'a self, group: &'a Name) -> Answer<'a, PoolSnapshot>;

    /// Every instance in the region that has the tag.
    fn tagged<'a>(&'a self, tag: &'a str) -> Answer<'a, Vec<InstanceId>>;

    /// Every scheduled event in the region, ended ones included, as notices issued at `now`.
    fn scheduled_events(&self, now: Timestamp) -> Answer<'_, Vec<Notice>>;
}
