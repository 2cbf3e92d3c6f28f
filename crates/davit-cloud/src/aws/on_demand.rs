//! AWS for a davit that no flag points at it: nothing looks for a region or credentials until a record needs a call.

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
use futures::FutureExt;
use jiff::Timestamp;
use tokio::sync::OnceCell;

use super::{Aws, AwsOptions};
use crate::{Fleet, HookState, fleet::Answer};

/// A [`Fleet`] that connects to AWS on its first call.
pub struct OnDemand {
    options: AwsOptions,
    aws: OnceCell<Aws>,
}

impl OnDemand {
    /// Keeps the options, and looks for nothing yet.
    pub fn new(options: AwsOptions) -> Self {
        Self { options, aws: OnceCell::new() }
    }

    fn with<'a, T: 'a>(&'a self, call: impl FnOnce(&'a Aws) -> Answer<'a, T> + Send + 'a) -> Answer<'a, T> {
        async move { call(self.aws.get_or_try_init(|| Aws::connect(self.options.clone())).await?).await }
            .boxed()
    }
}

impl Fleet for OnDemand {
    fn complete<'a>(&'a self, instance: &'a InstanceId, hook: &'a Hook) -> Answer<'a, HookState> {
        self.with(|aws| aws.complete(instance, hook))
    }

    fn heartbeat<'a>(&'a self, instance: &'a InstanceId, hook: &'a Hook) -> Answer<'a, HookState> {
        self.with(|aws| aws.heartbeat(instance, hook))
    }

    fn describe_hook<'a>(&'a self, hook: &'a Hook) -> Answer<'a, Option<HookDescription>> {
        self.with(|aws| aws.describe_hook(hook))
    }

    fn replace<'a>(&'a self, instance: &'a InstanceId) -> Answer<'a, Result<(), String>> {
        self.with(|aws| aws.replace(instance))
    }

    fn call_group<'a>(
        &'a self,
        group: &'a str,
        call: &'a GroupCall,
    ) -> Answer<'a, Result<Option<Group>, String>> {
        self.with(|aws| aws.call_group(group, call))
    }

    fn have_tag<'a>(
        &'a self,
        instances: &'a [InstanceId],
        tag: &'a str,
    ) -> Answer<'a, BTreeMap<InstanceId, bool>> {
        self.with(|aws| aws.have_tag(instances, tag))
    }

    fn power<'a>(&'a self, instances: &'a [InstanceId]) -> Answer<'a, BTreeMap<InstanceId, Power>> {
        self.with(|aws| aws.power(instances))
    }

    fn groups_of<'a>(
        &'a self,
        instances: &'a [InstanceId],
    ) -> Answer<'a, BTreeMap<InstanceId, Option<Name>>> {
        self.with(|aws| aws.groups_of(instances))
    }

    fn pool<'a>(&'a self, group: &'a Name) -> Answer<'a, PoolSnapshot> {
        self.with(|aws| aws.pool(group))
    }

    fn tagged<'a>(&'a self, tag: &'a str) -> Answer<'a, Vec<InstanceId>> {
        self.with(|aws| aws.tagged(tag))
    }

    fn scheduled_events(&self, now: Timestamp) -> Answer<'_, Vec<Notice>> {
        self.with(move |aws| aws.scheduled_events(now))
    }
}
