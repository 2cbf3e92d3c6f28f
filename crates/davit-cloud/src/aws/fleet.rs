//! The calls to Auto Scaling and EC2.

use std::collections::BTreeMap;

use davit_core::{
    disruption::{Hook, HookDescription, NoticeOrigin, PoolSnapshot},
    jobs::{
        health::Power,
        notices::Notice,
        rollout::{Group, GroupCall},
    },
    kernel::{InstanceId, Name, time::seconds},
};
use futures::FutureExt;
use jiff::Timestamp;
use roxmltree::Node;

use super::{
    Aws,
    query::{QueryError, Service, elements, text},
};
use crate::{CloudError, Fleet, HookState, fleet::Answer, maintenance};

pub(super) const AUTO_SCALING: Service =
    Service { name: "autoscaling", id: "Auto Scaling", version: "2011-01-01" };
pub(super) const EC2: Service = Service { name: "ec2", id: "EC2", version: "2016-11-15" };
/// The tag that Auto Scaling puts on each instance. EC2 still shows it for about an hour after a termination.
const GROUP_TAG: &str = "aws:autoscaling:groupName";
const EVENT_CODES: [&str; 5] =
    ["instance-reboot", "system-reboot", "system-maintenance", "instance-retirement", "instance-stop"];

impl Aws {
    async fn act_on_hook(
        &self,
        action: &str,
        instance: &InstanceId,
        hook: &Hook,
        result: Option<&str>,
    ) -> Result<HookState, CloudError> {
        // The token names one action, where the instance could name a later one of a machine in a warm pool.
        let target = hook
            .token
            .as_deref()
            .map_or(("InstanceId", &**instance), |token| ("LifecycleActionToken", token));
        let fields =
            [("AutoScalingGroupName", &*hook.group), ("LifecycleHookName", &hook.name), target].into_iter();
        let fields: Vec<_> = fields
            .chain(result.map(|result| ("LifecycleActionResult", result)))
            .map(|(name, value)| (name.to_owned(), value))
            .collect();
        match self.query(&AUTO_SCALING, action, &fields, |_| HookState::Active).await {
            Err(QueryError::Invalid(detail, _)) if says_absent(&detail) => Ok(HookState::Over),
            result => Ok(result?),
        }
    }

    pub(super) async fn look_up<T>(
        &self,
        instances: &[InstanceId],
        read: impl Fn(Node<'_, '_>) -> T,
    ) -> Result<BTreeMap<InstanceId, T>, CloudError> {
        let read = |root: Node<'_, '_>| {
            let found = elements(root, &["reservationSet", "item", "instancesSet", "item"]);
            found.into_iter().map(|instance| (text(instance, "instanceId").into(), read(instance))).collect()
        };
        let ids: Vec<_> = instances.iter().map(|id| &**id).collect();
        // A call that names no instance can fail while any zone is disrupted, and one that does fails for one unknown id.
        let found = match self.describe("DescribeInstances", numbered("InstanceId", &ids), read).await {
            Err(QueryError::Invalid(..)) => {
                self.describe("DescribeInstances", filter("instance-id", &ids), read).await
            }
            found => found,
        };
        Ok(found?.into_iter().collect())
    }

    /// Every page of an EC2 call.
    async fn describe<T>(
        &self,
        action: &str,
        mut fields: Vec<(String, &str)>,
        read: impl Fn(Node<'_, '_>) -> Vec<T>,
    ) -> Result<Vec<T>, QueryError> {
        // Some accounts hide the instances of EKS Auto Mode without this.
        fields.push(("IncludeManagedResources".into(), "true"));
        let mut found = Vec::new();
        let collect = |root: Node<'_, '_>| {
            found.extend(read(root));
            None::<()>
        };
        self.find(&EC2, action, &fields, collect).await?;
        Ok(found)
    }
}

fn numbered<'a>(name: &str, values: &[&'a str]) -> Vec<(String, &'a str)> {
    values.iter().zip(1..).map(|(value, index)| (format!("{name}.{index}"), *value)).collect()
}

fn filter<'a>(name: &'a str, values: &[&'a str]) -> Vec<(String, &'a str)> {
    [vec![("Filter.1.Name".into(), name), ("MaxResults".into(), "1000")], numbered("Filter.1.Value", values)]
        .concat()
}

fn refusal<T>(result: Result<T, QueryError>) -> Result<Result<T, String>, CloudError> {
    match result {
        Err(QueryError::Invalid(_, error)) => Ok(Err(error.message)),
        result => Ok(Ok(result?)),
    }
}

/// Whether AWS's words say that the action is over, or that its group or hook has been deleted.
fn says_absent(detail: &str) -> bool {
    let detail = detail.to_ascii_lowercase();
    ["no active lifecycle action", "not found", "no lifecycle hook found"]
        .iter()
        .any(|phrase| detail.contains(phrase))
}

impl Fleet for Aws {
    fn complete<'a>(&'a self, instance: &'a InstanceId, hook: &'a Hook) -> Answer<'a, HookState> {
        self.act_on_hook("CompleteLifecycleAction", instance, hook, Some("CONTINUE")).boxed()
    }

    fn heartbeat<'a>(&'a self, instance: &'a InstanceId, hook: &'a Hook) -> Answer<'a, HookState> {
        self.act_on_hook("RecordLifecycleActionHeartbeat", instance, hook, None).boxed()
    }

    fn describe_hook<'a>(&'a self, hook: &'a Hook) -> Answer<'a, Option<HookDescription>> {
        async move {
            let fields = [("AutoScalingGroupName".to_owned(), &*hook.group)];
            let read = |root: Node<'_, '_>| {
                let hooks = elements(root, &["DescribeLifecycleHooksResult", "LifecycleHooks", "member"]);
                let found = *hooks.iter().find(|member| text(**member, "LifecycleHookName") == hook.name)?;
                let transition = |member: Node<'_, '_>| text(member, "LifecycleTransition").to_owned();
                Some(HookDescription {
                    timeout: text(found, "HeartbeatTimeout")
                        .parse()
                        .ok()
                        .filter(|it| *it > 0)
                        .map(seconds)?,
                    has_siblings: hooks
                        .iter()
                        .any(|other| *other != found && transition(*other) == transition(found)),
                })
            };
            match self.query(&AUTO_SCALING, "DescribeLifecycleHooks", &fields, read).await {
                Err(QueryError::Invalid(..)) => Ok(None),
                result => Ok(result?),
            }
        }
        .boxed()
    }

    fn replace<'a>(&'a self, instance: &'a InstanceId) -> Answer<'a, Result<(), String>> {
        async move { refusal(self.terminate(instance, false).await) }.boxed()
    }

    fn call_group<'a>(
        &'a self,
        group: &'a str,
        call: &'a GroupCall,
    ) -> Answer<'a, Result<Option<Group>, String>> {
        async move { refusal(self.act_on_group(group, call).await) }.boxed()
    }

    fn have_tag<'a>(
        &'a self,
        instances: &'a [InstanceId],
        tag: &'a str,
    ) -> Answer<'a, BTreeMap<InstanceId, bool>> {
        let has_tag = move |instance: Node<'_, '_>| {
            elements(instance, &["tagSet", "item"]).into_iter().any(|item| text(item, "key") == tag)
        };
        self.look_up(instances, has_tag).boxed()
    }

    fn power<'a>(&'a self, instances: &'a [InstanceId]) -> Answer<'a, BTreeMap<InstanceId, Power>> {
        let power = |instance: Node<'_, '_>| {
            let is_off = |state| matches!(text(state, "name"), "stopped" | "terminated");
            if elements(instance, &["instanceState"]).into_iter().any(is_off) {
                Power::Off
            } else {
                Power::MaybeOn
            }
        };
        self.look_up(instances, power).boxed()
    }

    fn groups_of<'a>(
        &'a self,
        instances: &'a [InstanceId],
    ) -> Answer<'a, BTreeMap<InstanceId, Option<Name>>> {
        let group = |instance: Node<'_, '_>| {
            let mut tags = elements(instance, &["tagSet", "item"]).into_iter();
            tags.find(|tag| text(*tag, "key") == GROUP_TAG).map(|tag| text(tag, "value").into())
        };
        self.look_up(instances, group).boxed()
    }

    fn pool<'a>(&'a self, group: &'a Name) -> Answer<'a, PoolSnapshot> {
        async move { Ok(self.read_pool(group).await?) }.boxed()
    }

    fn tagged<'a>(&'a self, tag: &'a str) -> Answer<'a, Vec<InstanceId>> {
        let read = |root: Node<'_, '_>| {
            let found = elements(root, &["reservationSet", "item", "instancesSet", "item"]);
            found.into_iter().map(|instance| text(instance, "instanceId").into()).collect()
        };
        async move { Ok(self.describe("DescribeInstances", filter("tag-key", &[tag]), read).await?) }.boxed()
    }

    fn scheduled_events(&self, now: Timestamp) -> Answer<'_, Vec<Notice>> {
        let read = move |root: Node<'_, '_>| {
            let statuses = elements(root, &["instanceStatusSet", "item"]).into_iter();
            let events = statuses.flat_map(|status| {
                elements(status, &["eventsSet", "item"]).into_iter().map(move |event| (status, event))
            });
            events.filter_map(|(status, event)| read_event(text(status, "instanceId"), event, now)).collect()
        };
        let fields =
            [filter("event.code", &EVENT_CODES), vec![("IncludeAllInstances".into(), "true")]].concat();
        async move { Ok(self.describe("DescribeInstanceStatus", fields, read).await?) }.boxed()
    }
}

fn read_event(instance: &str, event: Node<'_, '_>, now: Timestamp) -> Option<Notice> {
    let (id, code) = (text(event, "instanceEventId"), text(event, "code"));
    let id = if id.is_empty() { code } else { id };
    let description = text(event, "description").to_ascii_lowercase();
    let is_over =
        ["[completed]", "[canceled]", "[cancelled]"].iter().any(|prefix| description.starts_with(prefix));
    let start = if is_over { None } else { Some(text(event, "notBefore").parse().ok()?) };
    let origin = NoticeOrigin {
        time: now,
        channel: Some("ec2-status".into()),
        id: Some(id.into()),
        ..NoticeOrigin::default()
    };
    Some(maintenance(instance.into(), id, code, start, text(event, "notAfter").parse().ok(), origin))
}
